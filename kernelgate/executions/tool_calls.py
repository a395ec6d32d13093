"""The tool calls of one cell: what its first run and a replay have in common."""

import contextlib
import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

from pydantic_core import from_json

from kernelgate.executions.state import Stop
from kernelgate.guest.tool_calls import MAX_CALL_BYTES
from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.executions import Outcome
from kernelgate.schemas.messages import Message
from kernelgate.schemas.tools import ToolCall, Toolset, as_json, validate_depth
from kernelgate.settings.tools import ToolSettings

_INTERRUPT_S = 0.75
"""How long an interrupt has to land, so that code does not take it for a tool's failure."""
_NAMED_CHARS = 500


class ToolCalls(ABC):
    """Checks the calls that a cell makes, and ends them with the cell. A subclass answers them."""

    def __init__(self, toolset: Toolset, settings: ToolSettings) -> None:
        self.toolset = toolset
        self._settings = settings
        self._names = [tool.name for tool in toolset.tools]
        self._made = 0
        self._bytes_left = settings.total_mb << 20
        self._kernel: Kernel
        self._open = False
        self._stopped_at = math.inf

    @property
    def excused_s(self) -> float:
        """The seconds that do not count toward the cell's time limit."""
        return 0

    @contextlib.asynccontextmanager
    async def offered(self, kernel: Kernel) -> AsyncIterator[None]:
        """Lets the kernel call the tools during the block."""
        await kernel.tools.open()
        self._kernel, self._open = kernel, True
        try:
            yield
        finally:
            self._close()

    def begin(self, request: Message) -> Message:
        """Starts to listen for calls, and returns a copy of the request that lists the tools."""
        self._kernel.tools.listen(self._on_call)
        content = {**request.content, "tools": self.toolset.model_dump()["tools"]}
        return request.model_copy(update={"content": content})

    def tick(self, now: float, cpu_s: float, *, stopping: bool) -> Stop | None:
        """Returns why the cell must stop, if it must. `cpu_s` is its use since the last tick."""
        if not stopping:
            return self._check_limits(now, cpu_s)
        if self._stopped_at == math.inf:
            self._stopped_at = now
            self._abandon_calls()
        elif now - self._stopped_at > _INTERRUPT_S:
            # An interrupt reaches no other thread, and the cell may be waiting for one.
            self._close()
        return None

    @abstractmethod
    def add_to(self, outcome: Outcome) -> None: ...

    @abstractmethod
    def _receive(self, number: int, call: ToolCall, *, alone: bool) -> None:
        """Handles a valid call. If it is `alone`, no other is likely before its result."""

    @abstractmethod
    def _check_limits(self, now: float, cpu_s: float) -> Stop | None: ...

    @abstractmethod
    def _abandon_calls(self) -> None:
        """Drops the open calls. No result is passed on after this."""

    def _close(self) -> None:
        if self._open:
            self._open = False
            self._abandon_calls()
            self._kernel.tools.close()

    def _on_call(self, number: int, raw: bytes) -> None:
        if self._stopped_at < math.inf:
            return
        try:
            call, alone = self._admit(raw)
        except ValueError as error:
            self._kernel.tools.reply(number, error=str(error))
        else:
            self._receive(number, call, alone=alone)

    def _admit(self, raw: bytes) -> tuple[ToolCall, bool]:
        """Parses and counts a call, and says if it is alone. A bad one raises `ValueError`."""
        settings = self._settings
        if self._made >= settings.calls:
            raise ValueError(f"a cell may make at most {settings.calls} tool calls")
        if len(raw) > MAX_CALL_BYTES:
            raise ValueError(f"a tool's input may have at most {MAX_CALL_BYTES >> 10} KB of JSON")
        try:
            sent = from_json(raw, allow_inf_nan=False)
            if not (isinstance(sent, dict) and isinstance(sent.get("input"), dict)):
                raise ValueError("it is not an object")
            validate_depth(sent["input"])
        except ValueError as error:
            raise ValueError(f"a tool's input must be a JSON object: {error}") from error
        if (name := sent.get("name")) not in self._names:
            there_are = ", ".join(self._names)[:_NAMED_CHARS]
            raise ValueError(f"there is no tool {str(name)[:128]!r}. There are: {there_are}")
        secrets = self._kernel.secrets
        shown = secrets.hide_within(sent["input"]) if secrets else sent["input"]
        if (size := len(as_json(shown))) > self._bytes_left:
            raise ValueError(self._over_total_message())
        self._made, self._bytes_left = self._made + 1, self._bytes_left - size
        call = ToolCall(id=f"call_{uuid.uuid4().hex}", name=name, input=shown)
        return call, sent.get("alone") is True

    def _over_total_message(self) -> str:
        return f"a cell's tool calls may have {self._settings.total_mb} MB of inputs and outputs"
