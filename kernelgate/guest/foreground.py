"""A command that takes a cell's turn. To the host it looks like a kernel that runs a cell."""

import codecs
import signal
from collections.abc import Callable, Mapping
from typing import Any

from kernelgate.guest.connections import Watch
from kernelgate.guest.message import RawMessage
from kernelgate.guest.shell import Shell


class Foreground:
    def __init__(
        self, request: dict[str, Any], watch: Watch, to_host: Callable[[RawMessage], None]
    ) -> None:
        """`request` is the header of the message that it answers."""
        self.shell = Shell(watch, self._on_output)
        self.answered = False
        self._request = request
        self._to_host = to_host
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder(errors="replace") for name in ("stdout", "stderr")}

    @property
    def wake_at(self) -> float | None:
        return self.shell.wake_at

    def start(self, order: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self._send("status", {"execution_state": "busy"})
        self._send("execute_input", {"code": order["command"], "execution_count": 0})
        self.shell.start(order, env)

    def interrupt(self) -> None:
        if not self.answered:
            self.shell.stop(signal.SIGINT)

    def tick(self) -> None:
        self.shell.tick()
        if self.shell.over and not self.answered:
            self.answered = True
            self._answer(self.shell.exit_code or 0)

    def _answer(self, code: int) -> None:
        for name in self._decoders:
            self._on_output(name, b"", final=True)
        reply: dict[str, Any] = {"status": "ok", "exit_code": code, "execution_count": 0}
        if code:
            name, message = "CommandFailed", _describe(code)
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


def _describe(code: int) -> str:
    by_signal = 128 < code <= 128 + signal.SIGSYS
    cause = f" (signal {code - 128}: {signal.strsignal(code - 128)})" if by_signal else ""
    return f"The command exited with code {code}{cause}."
