"""A foreground command, which takes its turn in the session's queue as a cell does."""

import codecs
import signal
from collections.abc import Callable, Mapping
from typing import Any

from kernelgate.guest.connections import PollFor
from kernelgate.guest.message import RawMessage
from kernelgate.guest.shell import ShellProcess


class ForegroundCommand:
    """Runs one command, and sends the Jupyter messages that a kernel would send for a cell."""

    def __init__(
        self, request: dict[str, Any], poll_for: PollFor, to_host: Callable[[RawMessage], None]
    ) -> None:
        """`request` is the header of the host's request, and the parent of every message."""
        self.shell = ShellProcess(poll_for, self._on_output)
        self.answered = False
        self._request = request
        self._to_host = to_host
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder(errors="replace") for name in ("stdout", "stderr")}

    @property
    def wake_at(self) -> float | None:
        return self.shell.wake_at

    def start(self, options: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self._send("status", {"execution_state": "busy"})
        self._send("execute_input", {"code": options["command"], "execution_count": 0})
        self.shell.start(options, env)

    def interrupt(self) -> None:
        if not self.answered:
            self.shell.stop(signal.SIGINT)

    def tick(self) -> None:
        """Sends the reply once the command has finished."""
        self.shell.tick()
        if self.shell.finished and not self.answered:
            self.answered = True
            self._answer(self.shell.exit_code or 0)

    def _answer(self, code: int) -> None:
        for name in self._decoders:
            self._on_output(name, b"", final=True)
        reply: dict[str, Any] = {"status": "ok", "exit_code": code, "execution_count": 0}
        if code:
            name, message = "CommandFailed", _describe_exit(code)
            error = {"ename": name, "evalue": message, "traceback": [f"{name}: {message}"]}
            self._send("error", error)
            reply |= {**error, "status": "error"}
        self._send("execute_reply", reply, channel="shell")
        self._send("status", {"execution_state": "idle"})

    def _on_output(self, name: str, data: bytes, *, final: bool = False) -> None:
        if text := self._decoders[name].decode(data, final):
            self._send("stream", {"name": name, "text": text})

    def _send(self, kind: str, content: dict[str, Any], channel: str = "iopub") -> None:
        self._to_host(RawMessage.make(channel, kind, content, self._request))


def _describe_exit(code: int) -> str:
    by_signal = 128 < code <= 128 + signal.SIGSYS
    cause = f" (signal {code - 128}: {signal.strsignal(code - 128)})" if by_signal else ""
    return f"The command exited with code {code}{cause}."
