"""Connects the host to servers on the sandbox's loopback interface, with `port` frames.

The host sends `open` with a `port`. The relay answers `open` once it has connected, or else
`abort`, with `reserved` if the port is the relay's or the kernel's. `connections.py` describes the
other frames.
"""

import contextlib
import errno
import socket
from collections.abc import Collection
from typing import NamedTuple

from kernelgate.guest.connections import ConnectionMultiplexer, PollFor, RelayedConnection
from kernelgate.guest.frames import Frame
from kernelgate.guest.stdio import HostConnection

WINDOW = 128 << 10
MAX_CONNECTIONS = 64

_LOOPBACK = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
_LISTENING = "0A"


class _PendingConnect(NamedTuple):
    """A socket whose non-blocking `connect` has not finished."""

    peer: socket.socket
    port: int
    address: int
    """The index in `_LOOPBACK` of the address that is being tried."""


class PortConnections(ConnectionMultiplexer):
    """Opens the connections that the host asks for, trying IPv4 and then IPv6.

    Create it before any user code has run: the ports that are listening then are reserved.
    """

    def __init__(self, host: HostConnection, poll_for: PollFor) -> None:
        super().__init__(host, poll_for, "port", WINDOW)
        self._reserved = _listening_ports()
        self._connecting: dict[int, _PendingConnect] = {}

    def handle_ready(self, ready: Collection[object]) -> None:
        super().handle_ready(ready)
        for number in [n for n, each in self._connecting.items() if each.peer.fileno() in ready]:
            pending = self._pop_connecting(number)
            if pending.peer.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                pending.peer.close()
                self._connect(number, pending.port, pending.address + 1)
            else:
                self._add(number, pending.peer)

    def handle_frame(self, frame: Frame) -> None:
        number = frame.fields["id"]
        if number in self._connecting:
            self._pop_connecting(number).peer.close()
        elif frame.fields["op"] != "open":
            super().handle_frame(frame)
        elif frame.fields["port"] in self._reserved:
            self._send("abort", number, reserved=True)
        else:
            # Connections that the host has closed are outside its limit, and stay here until the
            # server reads their last bytes, which may be never.
            closing = [each for each in self._connections.values() if each.deferred_op == "close"]
            for connection in closing[:-MAX_CONNECTIONS]:
                self._remove(connection, reset=True)
            self._connect(number, frame.fields["port"], 0)

    def reset(self) -> None:
        super().reset()
        for number in list(self._connecting):
            self._pop_connecting(number).peer.close()

    def _connect(self, number: int, port: int, first: int) -> None:
        for index, (family, address) in enumerate(_LOOPBACK[first:], first):
            with contextlib.suppress(OSError):
                peer = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
                if peer.connect_ex((address, port)) in (0, errno.EINPROGRESS):
                    self._connecting[number] = _PendingConnect(peer, port, index)
                    self._poll_for(peer.fileno(), False, True)
                    return
                peer.close()
        self._send("abort", number)

    def _pop_connecting(self, number: int) -> _PendingConnect:
        pending = self._connecting.pop(number)
        self._poll_for(pending.peer.fileno(), False, False)
        return pending

    def _write(self, connection: RelayedConnection, peer: socket.socket) -> None:
        """Tolerates a failed write, since a server may answer before it has read the request."""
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
