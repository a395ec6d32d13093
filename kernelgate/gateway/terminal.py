"""`/v1/sessions/{id}/terminal`: a shell on a pty, which is a process like any other."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Literal

from websockets.frames import CloseCode

from kernelgate.errors import Conflict, Refusal, StorageError
from kernelgate.gateway.base import refusing_invalid, report
from kernelgate.gateway.sockets import Socket
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import (
    MAX_STDIN_BYTES,
    Process,
    ProcessControl,
    ProcessQuery,
    ProcessRequest,
    TerminalSize,
)
from kernelgate.tasks import wait_briefly

_READ_WAIT_S = 20
_ASLEEP_CHECK_S = 1
_HANG_UP_S = 120
"""How long a shell lives unread: after its gateway has died, or as a copy in a fork."""
_REASON_BYTES = 120


class Resize(TerminalSize):
    """The only text message of a terminal's socket. Keystrokes and output are binary."""

    type: Literal["resize"]


class TerminalSocket(Socket):
    """Starts a shell, passes bytes both ways, and hangs the shell up when the socket closes."""

    _process: Process | None = None

    async def prepare(self) -> None:
        await super().prepare()
        given = {name: self.get_query_argument(name, None) for name in TerminalSize.model_fields}
        with refusing_invalid():
            size = TerminalSize.model_validate({k: v for k, v in given.items() if v is not None})
            self._shell = ProcessRequest(
                command="exec bash",
                user=self.get_query_argument("user", None),
                terminal=size,
                paced=True,
                hang_up_s=_HANG_UP_S,
            )
        session = await self.gateway.service.session(self.caller, self.path_kwargs["id"])
        self._session_id = session.id
        self._service = self.gateway.service
        self._typed = asyncio.Event()

    async def open(self, *_: str, **__: str) -> None:
        """Starts the shell. Tornado reads no message before this returns, so early input waits."""
        with self._closing_on_error():
            self._process = await self._service.call(
                self.caller, op.StartProcess(self._session_id, self._shell)
            )
            if self.ws_connection:
                self.run_while_open(self._forward(self._process.id))
            else:
                self._hang_up()

    async def on_message(self, raw: str | bytes) -> None:
        """Passes on keystrokes or a size. Tornado waits for this, which bounds the input."""
        with self._closing_on_error():
            if isinstance(raw, str):
                with refusing_invalid():
                    asked = Resize.model_validate_json(raw)
                await self._control(
                    ProcessControl(size=TerminalSize(cols=asked.cols, rows=asked.rows))
                )
                return
            for start in range(0, len(raw), MAX_STDIN_BYTES):
                # The shell may just have ended, and its last output is then still to be sent.
                with contextlib.suppress(Conflict):
                    await self._control(ProcessControl(input=raw[start : start + MAX_STDIN_BYTES]))

    async def _control(self, control: ProcessControl) -> None:
        if self._process:
            await self._send_control(self._process.id, control)
            self._typed.set()

    async def _send_control(self, process_id: str, control: ProcessControl) -> None:
        await self._service.call(
            self.caller, op.ControlProcess(self._session_id, process_id, control)
        )

    async def _forward(self, process_id: str) -> None:
        """Sends the output. The shell waits while this does, so a slow reader loses nothing."""
        query = ProcessQuery(wait_s=_READ_WAIT_S, wake=False)
        try:
            with self._closing_on_error():
                while True:
                    self._typed.clear()
                    read = op.ReadProcess(self._session_id, process_id, query)
                    found = await self._service.call(self.caller, read)
                    if found is None:
                        await wait_briefly(self._typed, _ASLEEP_CHECK_S)
                        continue
                    query.offset = found.next_offset
                    if found.chunks:
                        await self.send(b"".join(chunk.data for chunk in found.chunks))
                    if found.process.status != "running":
                        self._process = None
                        self._close(CloseCode.NORMAL_CLOSURE, _close_reason(found.process))
                        return
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        async def hang_up(process_id: str) -> None:
            with contextlib.suppress(Refusal, StorageError):
                control = ProcessControl(hang_up=True)
                await self._send_control(process_id, control)

        if process := self._process:
            self._process = None
            self.gateway.track(asyncio.create_task(hang_up(process.id)))

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            refusal = report(error, "a terminal")
            code = CloseCode.INTERNAL_ERROR if refusal.status >= 500 else CloseCode.POLICY_VIOLATION
            self._close(code, str(refusal))

    def _close(self, code: int, reason: str) -> None:
        self.close(code, reason.encode()[:_REASON_BYTES].decode(errors="ignore"))


def _close_reason(process: Process) -> str:
    if process.status == "lost":
        return "the shell is gone: the session was restarted, crashed or went back to before it"
    return f"the shell exited with code {process.exit_code}"
