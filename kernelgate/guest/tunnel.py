"""Carries the connections that are made to one loopback port to the host, as `tunnel` frames.

Each frame has an `op` and a connection's `id`. The relay alone sends `open`. Both ends send `data`,
`eof`, and `ack` for the bytes that they have passed on; neither has more than `WINDOW` bytes
unacknowledged. The relay sends `abort` when its client is gone. Every connection ends with the
host's `close` or `abort`. The bytes mean nothing here: the host reads them and decides.
"""

import contextlib
import itertools
import socket
import struct
from collections.abc import Callable, Collection

from kernelgate.guest.frames import Frame
from kernelgate.guest.stdio import HostConnection

PORT = 3128
WINDOW = 256 << 10
MAX_CONNECTIONS = 64
"""More wait in the listener's backlog."""
_BACKLOG = 1024
_RESET = struct.pack("ii", 1, 0)

Watch = Callable[[int, bool, bool], None]
"""Says whether to wake when a descriptor is readable, and when it is writable."""


class _Connection:
    def __init__(self, number: int, client: socket.socket) -> None:
        self.number = number
        self.client: socket.socket | None = client
        self.credit = WINDOW
        self.unwritten = bytearray()
        self.reading = True
        self.then: str | None = None
        """The host's `eof` or `close`, which waits for `unwritten`."""


class Tunnel:
    def __init__(self, host: HostConnection, watch: Watch) -> None:
        self._host = host
        self._watch = watch
        self._numbers = itertools.count(1)
        self._connections: dict[int, _Connection] = {}
        self._listener = socket.create_server(("127.0.0.1", PORT), backlog=_BACKLOG)
        self._listener.setblocking(False)
        self._watch_listener()

    def handle_ready(self, ready: Collection[object]) -> None:
        for connection in list(self._connections.values()):
            if connection.client and connection.client.fileno() in ready:
                self._transfer(connection, read=True)
        if self._listener.fileno() in ready:
            self._accept()

    def handle_frame(self, frame: Frame) -> None:
        op, connection = frame.fields["op"], self._connections.get(frame.fields["id"])
        if connection is None:
            return
        if op == "abort" or (op == "close" and connection.client is None):
            self._remove(connection, reset=True)
            return
        if op == "data":
            connection.unwritten += frame.parts[0]
        elif op == "ack":
            connection.credit += frame.fields["size"]
        else:
            connection.then = op
        self._transfer(connection, read=False)

    def reset(self) -> None:
        """After a restore, the other end of every connection is gone."""
        for connection in list(self._connections.values()):
            self._remove(connection, reset=True)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            client, _ = self._listener.accept()
            client.setblocking(False)
            connection = _Connection(next(self._numbers), client)
            self._connections[connection.number] = connection
            self._host.send("tunnel", op="open", id=connection.number)
            self._watch(client.fileno(), True, False)
            self._watch_listener()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _transfer(self, connection: _Connection, *, read: bool) -> None:
        client = connection.client
        if client is None:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                self._write(connection, client)
            with contextlib.suppress(BlockingIOError):
                if read and connection.reading and connection.credit:
                    self._read(connection, client)
        except OSError:
            self._host.send("tunnel", op="abort", id=connection.number)
            self._close_client(connection, reset=True)
        if connection.then == "close" and not (connection.unwritten and connection.client):
            self._remove(connection, reset=False)
        elif connection.client:
            readable = connection.reading and connection.credit > 0
            self._watch(client.fileno(), readable, bool(connection.unwritten))

    def _write(self, connection: _Connection, client: socket.socket) -> None:
        if connection.unwritten:
            size = client.send(connection.unwritten)
            del connection.unwritten[:size]
            self._host.send("tunnel", op="ack", id=connection.number, size=size)
        if connection.then == "eof" and not connection.unwritten:
            connection.then = None
            client.shutdown(socket.SHUT_WR)

    def _read(self, connection: _Connection, client: socket.socket) -> None:
        if data := client.recv(connection.credit):
            connection.credit -= len(data)
            self._host.send("tunnel", [data], op="data", id=connection.number)
        else:
            connection.reading = False
            self._host.send("tunnel", op="eof", id=connection.number)

    def _close_client(self, connection: _Connection, *, reset: bool) -> None:
        client, connection.client = connection.client, None
        if client is None:
            return
        self._watch(client.fileno(), False, False)
        with client, contextlib.suppress(OSError):
            if reset:
                # A plain close would pass a cut download off as a whole one.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            else:
                # Unread bytes would turn the close into a reset, and lose the answer.
                client.recv(16 * WINDOW)

    def _remove(self, connection: _Connection, *, reset: bool) -> None:
        self._close_client(connection, reset=reset)
        del self._connections[connection.number]
        self._watch_listener()

    def _watch_listener(self) -> None:
        self._watch(self._listener.fileno(), len(self._connections) < MAX_CONNECTIONS, False)
