"""Carries TCP connections on the sandbox's loopback to the host, as frames of one kind.

Each frame has an `op` and a connection's `id`. Both ends send `data`, `eof`, and `ack` for the
bytes that they have passed on; neither has more than a window of bytes unacknowledged. The relay
sends `abort` when its peer is gone. Every connection ends with the host's `close` or `abort`. The
bytes mean nothing here: the host reads them and decides.
"""

import contextlib
import socket
import struct
from collections.abc import Callable, Collection
from typing import Any

from kernelgate.guest.frames import Frame
from kernelgate.guest.stdio import HostConnection

_RESET = struct.pack("ii", 1, 0)

Watch = Callable[[int, bool, bool], None]
"""Says whether to wake when a descriptor is readable, and when it is writable."""


class Connection:
    def __init__(self, number: int, peer: socket.socket, credit: int) -> None:
        self.number = number
        self.peer: socket.socket | None = peer
        self.credit = credit
        self.unwritten = bytearray()
        self.reading = True
        self.write_failed = False
        self.then: str | None = None
        """The host's `eof` or `close`, which waits for `unwritten`."""


class Connections:
    """A subclass says how a connection begins."""

    def __init__(self, host: HostConnection, watch: Watch, kind: str, window: int) -> None:
        self._host = host
        self._watch = watch
        self._kind = kind
        self._window = window
        self._connections: dict[int, Connection] = {}

    def handle_ready(self, ready: Collection[object]) -> None:
        for connection in list(self._connections.values()):
            if connection.peer and connection.peer.fileno() in ready:
                self._transfer(connection, read=True)

    def handle_frame(self, frame: Frame) -> None:
        op, connection = frame.fields["op"], self._connections.get(frame.fields["id"])
        if connection is None:
            return
        if op == "abort" or (op == "close" and connection.peer is None):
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

    def _add(self, number: int, peer: socket.socket) -> None:
        """Precondition: the socket is connected, and does not block."""
        self._connections[number] = Connection(number, peer, self._window)
        self._send("open", number)
        self._watch(peer.fileno(), True, False)
        with contextlib.suppress(OSError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _send(self, op: str, number: int, *parts: bytes, **fields: Any) -> None:
        self._host.send(self._kind, parts, op=op, id=number, **fields)

    def _transfer(self, connection: Connection, *, read: bool) -> None:
        peer = connection.peer
        if peer is None:
            return
        try:
            with contextlib.suppress(BlockingIOError):
                self._write(connection, peer)
            with contextlib.suppress(BlockingIOError):
                if read and connection.reading and connection.credit:
                    self._read(connection, peer)
        except OSError:
            self._send("abort", connection.number)
            self._close_peer(connection, reset=True)
        if connection.then == "close" and not (connection.unwritten and connection.peer):
            self._remove(connection, reset=False)
        elif connection.peer:
            readable = connection.reading and connection.credit > 0
            self._watch(peer.fileno(), readable, bool(connection.unwritten))

    def _write(self, connection: Connection, peer: socket.socket) -> None:
        if connection.unwritten:
            size = peer.send(connection.unwritten)
            del connection.unwritten[:size]
            self._send("ack", connection.number, size=size)
        if connection.then == "eof" and not connection.unwritten:
            connection.then = None
            peer.shutdown(socket.SHUT_WR)

    def _read(self, connection: Connection, peer: socket.socket) -> None:
        if data := peer.recv(connection.credit):
            connection.credit -= len(data)
            self._send("data", connection.number, data)
        elif connection.write_failed:
            raise ConnectionResetError
        else:
            connection.reading = False
            self._send("eof", connection.number)

    def _close_peer(self, connection: Connection, *, reset: bool) -> None:
        peer, connection.peer = connection.peer, None
        if peer is None:
            return
        self._watch(peer.fileno(), False, False)
        with peer, contextlib.suppress(OSError):
            if reset:
                # A plain close would pass a cut download off as a whole one.
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            else:
                # Unread bytes would turn the close into a reset, and lose the answer.
                peer.recv(16 * self._window)

    def _remove(self, connection: Connection, *, reset: bool) -> None:
        self._close_peer(connection, reset=reset)
        del self._connections[connection.number]
