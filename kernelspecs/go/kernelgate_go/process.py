"""The Go process in which cells run. `image/live/serve.go` lists its requests."""

import json
import os
import select
import signal
import socket
import subprocess
from collections.abc import Callable
from typing import Any, NoReturn

from kernelgate.guest.kernel import Content

_PROGRAM = "/opt/go-kernel/go-kernel"


class GoProcess:
    """Talks to that process. If it ends, the kernel ends likewise, since the variables are gone."""

    def __init__(self, on_display: Callable[[Content], None]) -> None:
        self._on_display = on_display
        self._socket, far_end = socket.socketpair()
        with far_end:
            command = [_PROGRAM, str(far_end.fileno())]
            self._child = subprocess.Popen(command, pass_fds=[far_end.fileno()])
        self._unread = bytearray()

    def ask(self, **request: object) -> Any:
        """Sends one request, and waits for its reply."""
        try:
            self._socket.sendall(json.dumps(request).encode())
        except ConnectionError:
            self._end()
        while not (replies := self._receive()):
            pass
        return replies[0]

    def idle_until(self, descriptor: int) -> None:
        """Passes on what earlier cells' goroutines display, until the descriptor can be read."""
        while descriptor not in select.select([descriptor, self._socket.fileno()], [], [])[0]:
            self._receive()

    def _receive(self) -> list[Any]:
        """Reads what has arrived, passes on the displays, and returns the replies."""
        try:
            data = self._socket.recv(1 << 18)
        except ConnectionError:
            data = b""
        if not data:
            self._end()
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        messages = [json.loads(line) for line in lines]
        for message in messages:
            if "display" in message:
                self._on_display({"metadata": {}} | message["display"])
        return [message["reply"] for message in messages if "reply" in message]

    def _end(self) -> NoReturn:
        """Ends the kernel with the Go process's exit code or signal."""
        code = self._child.wait()
        if code < 0:
            if -code != signal.SIGKILL:
                signal.signal(-code, signal.SIG_DFL)
            signal.raise_signal(-code)
        os._exit(code)
