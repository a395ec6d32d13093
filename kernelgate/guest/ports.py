"""Connects the host to servers on the sandbox's loopback, with `port` frames.

The host sends `open` with a `port`. The relay answers `open`, or `abort` with `reserved` if the
port is not user code's. `connections.py` has the rest.
"""

import contextlib
import errno
import socket
from collections.abc import Collection
from typing import NamedTuple

from kernelgate.guest.connections import Connection, Connections, Watch
from kernelgate.guest.frames import Frame
from kernelgate.guest.stdio import HostConnection

WINDOW = 128 << 10
MAX_CONNECTIONS = 64

_LOOPBACK = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_LISTENING = "0A"


class _Attempt(NamedTuple):
    peer: socket.socket
    port: int
    address: int
    """Its index in `_LOOPBACK`."""


class Ports(Connections):
    """Make it before any user code has run: what listens then is the relay's or the kernel's."""

    def __init__(self, host: HostConnection, watch: Watch) -> None:
        super().__init__(host, watch, "port", WINDOW)
        self._reserved = _listening_ports()
        self._attempts: dict[int, _Attempt] = {}

    def handle_ready(self, ready: Collection[object]) -> None:
        super().handle_ready(ready)
        for number in [n for n, each in self._attempts.items() if each.peer.fileno() in ready]:
            attempt = self._take_attempt(number)
            if attempt.peer.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                attempt.peer.close()
                self._connect(number, attempt.port, attempt.address + 1)
            else:
                self._add(number, attempt.peer)

    def handle_frame(self, frame: Frame) -> None:
        number = frame.fields["id"]
        if number in self._attempts:
            self._take_attempt(number).peer.close()
        elif frame.fields["op"] != "open":
            super().handle_frame(frame)
        elif frame.fields["port"] in self._reserved:
            self._send("abort", number, reserved=True)
        else:
            # The host no longer counts those that it has closed, and a server may never read them.
            closing = [each for each in self._connections.values() if each.then == "close"]
            for connection in closing[:-MAX_CONNECTIONS]:
                self._remove(connection, reset=True)
            self._connect(number, frame.fields["port"], 0)

    def reset(self) -> None:
        super().reset()
        for number in list(self._attempts):
            self._take_attempt(number).peer.close()

    def _connect(self, number: int, port: int, first: int) -> None:
        for index, (family, address) in enumerate(_LOOPBACK[first:], first):
            with contextlib.suppress(OSError):
                peer = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                if peer.connect_ex((address, port)) in (0, errno.EINPROGRESS):
                    self._attempts[number] = _Attempt(peer, port, index)
                    self._watch(peer.fileno(), False, True)
                    return
                peer.close()
        self._send("abort", number)

    def _take_attempt(self, number: int) -> _Attempt:
        attempt = self._attempts.pop(number)
        self._watch(attempt.peer.fileno(), False, False)
        return attempt

    def _write(self, connection: Connection, peer: socket.socket) -> None:
        """A server may answer and hang up before it has read all of a request."""
        try:
            super()._write(connection, peer)
        except ConnectionError:
            connection.unwritten.clear()
            connection.write_failed = True


def _listening_ports() -> set[int]:
    ports: set[int] = set()
    for name in ("tcp", "tcp6"):
        with open(f"/proc/net/{name}") as table:
            rows = [line.split() for line in table]
        ports.update(int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING)
    return ports
