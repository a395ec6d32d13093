"""Carries the connections that are made to one loopback port to the host, as `tunnel` frames.

The relay alone sends `open`. `connections.py` has the rest.
"""

import contextlib
import itertools
import socket
from collections.abc import Collection

from kernelgate.guest.connections import Connection, Connections, Watch
from kernelgate.guest.stdio import HostConnection

PORT = 3128
WINDOW = 256 << 10
MAX_CONNECTIONS = 64
"""More wait in the listener's backlog."""
_BACKLOG = 1024


class Tunnel(Connections):
    def __init__(self, host: HostConnection, watch: Watch) -> None:
        super().__init__(host, watch, "tunnel", WINDOW)
        self._numbers = itertools.count(1)
        self._listener = socket.create_server(("127.0.0.1", PORT), backlog=_BACKLOG)
        self._listener.setblocking(False)
        self._watch_listener()

    def handle_ready(self, ready: Collection[object]) -> None:
        super().handle_ready(ready)
        if self._listener.fileno() in ready:
            self._accept()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            client, _ = self._listener.accept()
            client.setblocking(False)
            self._add(next(self._numbers), client)
            self._watch_listener()

    def _remove(self, connection: Connection, *, reset: bool) -> None:
        super()._remove(connection, reset=reset)
        self._watch_listener()

    def _watch_listener(self) -> None:
        self._watch(self._listener.fileno(), len(self._connections) < MAX_CONNECTIONS, False)
