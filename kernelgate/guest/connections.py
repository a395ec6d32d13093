"""Carries TCP connections between the sandbox's loopback interface and the host, as frames.

Each frame has an `op` and the connection's `id`. Both ends send `data`, `eof`, and `ack` for the
bytes that they have passed on. Neither may have more than a window of bytes unacknowledged. The
relay sends `abort` when its local peer is gone, and every connection ends with the host's `close`
or `abort`. The relay never interprets the bytes: the host does.
"""

import contextlib
import socket
import struct
from collections.abc import Callable, Collection
from typing import Any

from kernelgate.guest.frames import Frame
from kernelgate.guest.stdio import HostConnection

_RESET = struct.pack("ii", 1, 0)

PollFor = Callable[[int, bool, bool], None]
"""Tells the relay's loop whether to wake when a descriptor is readable, and when writable."""


class RelayedConnection:
    """The state of one connection: its local socket, and the bytes waiting to go each way."""

    def __init__(self, number: int, peer: socket.socket, credit: int) -> None:
        self.number = number
        self.peer: socket.socket | None = peer
        self.credit = credit
        """How many more bytes may be sent to the host before it acknowledges some."""
        self.unwritten = bytearray()
        self.reading = True
        self.write_failed = False
        self.deferred_op: str | None = None
        """The host's `eof` or `close`, which is applied once `unwritten` is empty."""


class ConnectionMultiplexer:
    """Carries many connections as frames of one `kind`. A subclass decides how they open."""

    def __init__(self, host: HostConnection, poll_for: PollFor, kind: str, window: int) -> None:
        self._host = host
        self._poll_for = poll_for
        self._kind = kind
        self._window = window
        self._connections: dict[int, RelayedConnection] = {}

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
            connection.deferred_op = op
        self._transfer(connection, read=False)

    def reset(self) -> None:
        """Resets every connection. Call it after a restore, when their host ends are gone."""
        for connection in list(self._connections.values()):
            self._remove(connection, reset=True)

    def _add(self, number: int, peer: socket.socket) -> None:
        """Starts to carry `peer`, which must be a connected, non-blocking socket."""
        self._connections[number] = RelayedConnection(number, peer, self._window)
        self._send("open", number)
        self._poll_for(peer.fileno(), True, False)
        with contextlib.suppress(OSError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _send(self, op: str, number: int, *parts: bytes, **fields: Any) -> None:
        self._host.send(self._kind, parts, op=op, id=number, **fields)

    def _transfer(self, connection: RelayedConnection, *, read: bool) -> None:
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
        if connection.deferred_op == "close" and not (connection.unwritten and connection.peer):
            self._remove(connection, reset=False)
        elif connection.peer:
            readable = connection.reading and connection.credit > 0
            self._poll_for(peer.fileno(), readable, bool(connection.unwritten))

    def _write(self, connection: RelayedConnection, peer: socket.socket) -> None:
        if connection.unwritten:
            size = peer.send(connection.unwritten)
            del connection.unwritten[:size]
            self._send("ack", connection.number, size=size)
        if connection.deferred_op == "eof" and not connection.unwritten:
            connection.deferred_op = None
            peer.shutdown(socket.SHUT_WR)

    def _read(self, connection: RelayedConnection, peer: socket.socket) -> None:
        if data := peer.recv(connection.credit):
            connection.credit -= len(data)
            self._send("data", connection.number, data)
        elif connection.write_failed:
            raise ConnectionResetError
        else:
            connection.reading = False
            self._send("eof", connection.number)

    def _close_peer(self, connection: RelayedConnection, *, reset: bool) -> None:
        peer, connection.peer = connection.peer, None
        if peer is None:
            return
        self._poll_for(peer.fileno(), False, False)
        with peer, contextlib.suppress(OSError):
            if reset:
                # A plain close would make a truncated download look complete.
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            else:
                # Unread bytes would turn the close into a reset, and lose the answer.
                peer.recv(16 * self._window)

    def _remove(self, connection: RelayedConnection, *, reset: bool) -> None:
        self._close_peer(connection, reset=reset)
        del self._connections[connection.number]
