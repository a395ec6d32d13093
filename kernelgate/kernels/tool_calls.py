"""The host's end of a cell's calls of its client's tools. `guest/tool_calls.py` has the frames."""

from collections.abc import Callable

from kernelgate.errors import Conflict, TooManyRequests
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.tool_calls import PATH
from kernelgate.kernels.capabilities import Capabilities
from kernelgate.kernels.link import Death, GuestError, Link
from kernelgate.schemas.tools import as_json


class KernelTools:
    """Receives the tool calls of the running cell, and sends back their results."""

    def __init__(self, link: Link, capabilities: Capabilities) -> None:
        self._link = link
        self._capabilities = capabilities
        self._listener: Callable[[int, bytes], None] | None = None

    async def open(self) -> None:
        """Has the relay listen for tool calls until `close`."""
        self._capabilities.require("tools")
        try:
            await self._link.request("open_tools")
        except GuestError as error:
            raise Conflict(f"the sandbox cannot make {PATH} for the tools: {error}") from error

    def listen(self, listener: Callable[[int, bytes], None]) -> None:
        """Passes each call's number and unvalidated JSON to `listener`, until `close`."""
        self._listener = listener

    def reply(self, number: int, output: object = None, error: str | None = None) -> None:
        reply = {"output": output} if error is None else {"error": error}
        self._send("tool_result", [as_json(reply)], id=number)

    def close(self) -> None:
        """Fails the calls that are open, and any later ones. Precondition: `open` succeeded."""
        self._listener = None
        self._send("close_tools", [])

    def on_frame(self, frame: Frame) -> None:
        number = frame.fields.get("id")
        if not isinstance(number, int) or not 0 < number < 2**63 or len(frame.parts) != 1:
            raise FrameError("a tool call lacks its number or its content")
        if self._listener:
            self._listener(number, frame.parts[0])
        else:
            self.reply(number, error="no cell that was given tools is running")

    def _send(self, kind: str, parts: list[bytes], **fields: int) -> None:
        try:
            self._link.send(kind, parts, **fields)
        except TooManyRequests:
            self._link.die(Death("garbled", "the kernel stopped reading its messages"))
