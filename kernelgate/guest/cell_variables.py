"""Sets the environment variables that one cell asks for, and restores them after that cell."""

import json
from collections.abc import Callable, Mapping

from kernelgate.guest.message import RawMessage

_FIELD = "kernelgate_env"


class CellVariables:
    """Sends the kernel an environment request before and after a cell with `kernelgate_env`.

    That field is in the metadata of the cell's request. `session_env` returns the values to
    restore.
    """

    def __init__(
        self, to_kernel: Callable[[RawMessage], None], session_env: Callable[[], Mapping[str, str]]
    ) -> None:
        self._to_kernel = to_kernel
        self._session_env = session_env
        self._cell_id: object = None
        self._names: list[str] = []

    def note_request(self, request: RawMessage) -> None:
        """Sets the request's variables. Call it before the request is sent to the kernel."""
        if _FIELD.encode() not in request.parts[2] or request.type != "execute_request":
            return
        asked = json.loads(request.parts[2]).get(_FIELD)
        if isinstance(asked, dict):
            self._cell_id, self._names = request.header.get("msg_id"), list(asked)
            self._send(asked, [])

    def note_idle(self, status: RawMessage) -> None:
        """Restores the variables, if this `idle` status ends the cell that asked for them."""
        if self._names and status.parent.get("msg_id") == self._cell_id:
            names, session_env, self._names = self._names, self._session_env(), []
            self._send(
                {name: session_env[name] for name in names if name in session_env},
                [name for name in names if name not in session_env],
            )

    def _send(self, values: Mapping[str, str], unset: list[str]) -> None:
        change = {"set": values, "unset": unset}
        self._to_kernel(RawMessage.make("shell", "kernelgate_environment_request", change, {}))
