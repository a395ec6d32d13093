"""Carries connections from a loopback port to the host's egress proxy, as `tunnel` frames.

Only the relay sends `open`. `connections.py` describes the other frames.
"""

import contextlib
import itertools
import socket
from collections.abc import Collection

from kernelgate.guest.connections import ConnectionMultiplexer, PollFor, RelayedConnection
from kernelgate.guest.stdio import HostConnection

PORT = 3128
WINDOW = 256 << 10
MAX_CONNECTIONS = 64
"""Further connections wait in the listener's backlog."""
_BACKLOG = 1024


class Tunnel(ConnectionMultiplexer):
    """Listens on `PORT`, and carries each connection that it accepts."""

    def __init__(self, host: HostConnection, poll_for: PollFor) -> None:
        super().__init__(host, poll_for, "tunnel", WINDOW)
        self._numbers = itertools.count(1)
        self._listener = socket.create_server(("127.0.0.1", PORT), backlog=_BACKLOG)
        self._listener.setblocking(False)
        self._poll_listener()

    def handle_ready(self, ready: Collection[object]) -> None:
        super().handle_ready(ready)
        if self._listener.fileno() in ready:
            self._accept()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            client, _ = self._listener.accept()
            client.setblocking(False)
            self._add(next(self._numbers), client)
            self._poll_listener()

    def _remove(self, connection: RelayedConnection, *, reset: bool) -> None:
        super()._remove(connection, reset=reset)
        self._poll_listener()

    def _poll_listener(self) -> None:
        self._poll_for(self._listener.fileno(), len(self._connections) < MAX_CONNECTIONS, False)
