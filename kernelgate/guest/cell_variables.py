"""Sets the environment variables that one cell asks for, and takes them back when it has ended.

They are `kernelgate_env` in the metadata of its request.
"""

import json
from collections.abc import Callable, Mapping

from kernelgate.guest.message import RawMessage

_FIELD = "kernelgate_env"


class CellVariables:
    def __init__(
        self, to_kernel: Callable[[RawMessage], None], usual: Callable[[], Mapping[str, str]]
    ) -> None:
        self._to_kernel = to_kernel
        self._usual = usual
        self._cell_id: object = None
        self._names: list[str] = []

    def note_request(self, request: RawMessage) -> None:
        """Precondition: the kernel has not been sent this shell message yet."""
        if _FIELD.encode() not in request.parts[2] or request.type != "execute_request":
            return
        asked = json.loads(request.parts[2]).get(_FIELD)
        if isinstance(asked, dict):
            self._cell_id, self._names = request.header.get("msg_id"), list(asked)
            self._send(asked, [])

    def note_idle(self, status: RawMessage) -> None:
        if self._names and status.parent.get("msg_id") == self._cell_id:
            names, usual, self._names = self._names, self._usual(), []
            self._send(
                {name: usual[name] for name in names if name in usual},
                [name for name in names if name not in usual],
            )

    def _send(self, values: Mapping[str, str], unset: list[str]) -> None:
        change = {"set": values, "unset": unset}
        self._to_kernel(RawMessage.make("shell", "kernelgate_environment_request", change, {}))
