"""Tracks who is connected to each kernel and how far each has read, so a reconnect can go on."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service
from kernelgate.tasks import Tasks

_KIND = "jupyter_seat"
_KEPT_S = 86400
_CONNECTED = "occupied"
"""What is stored in place of a connected client's position. It remains if the server dies."""


@dataclass(eq=False)
class Cursor:
    """One client's place in a kernel's events."""

    kernel_id: str
    client: str
    key_id: str
    named: bool
    """Whether the client gave a `session_id`, without which it cannot resume."""
    position: int
    """The number of the last event that the client is known to have."""
    evict: Callable[[], None]
    """Closes the client's socket, when another connects under the same name."""
    connected: bool = True
    orphaned: bool = False
    """Whether the client's last server died, so that its requests may never be answered."""

    @classmethod
    def new(
        cls, caller: Caller, kernel_id: str, name: str, position: int, evict: Callable[[], None]
    ) -> "Cursor":
        client = hashlib.sha256(name.encode() or secrets.token_bytes()).hexdigest()[:16]
        return cls(kernel_id, client, caller.key_id, bool(name), position, evict)

    @property
    def name(self) -> str:
        return f"{self.kernel_id}/{self.client}"


class ClientCursors:
    """The cursors of this gateway's clients. A named client's position is stored when it leaves."""

    def __init__(self, service: Service) -> None:
        self._records = service.records
        self._cursors: dict[str, dict[str, Cursor]] = {}
        """The cursors by kernel and client. A detached one stays until its position is stored."""
        self._storing = asyncio.Lock()
        self._tasks = Tasks()
        self._closed = False

    def connections(self, kernel_id: str) -> int:
        return sum(cursor.connected for cursor in self._cursors.get(kernel_id, {}).values())

    async def attach(self, cursor: Cursor) -> None:
        """Moves the cursor back to where its client was, and closes any earlier socket."""
        if not cursor.named:
            self._cursors.setdefault(cursor.kernel_id, {})[cursor.client] = cursor
            return
        async with self._storing:
            if before := self._cursors.get(cursor.kernel_id, {}).get(cursor.client):
                before.evict()
                cursor.position = before.position
            elif record := await self._records.get(_KIND, cursor.name):
                cursor.orphaned = record.value == _CONNECTED
                cursor.position = cursor.position if cursor.orphaned else int(record.value)
            self._cursors.setdefault(cursor.kernel_id, {})[cursor.client] = cursor
            await self._store(cursor, _CONNECTED)

    def detach(self, cursor: Cursor) -> None:
        cursor.connected = False
        if not self._closed:
            self._tasks.start(self._remove(cursor))

    async def close(self) -> None:
        self._closed = True
        for cursor in [cursor for cursors in self._cursors.values() for cursor in cursors.values()]:
            await self._remove(cursor)
        await self._tasks.cancel()

    async def _remove(self, cursor: Cursor) -> None:
        async with self._storing:
            cursors = self._cursors.get(cursor.kernel_id, {})
            if cursors.get(cursor.client) is cursor:
                del cursors[cursor.client]
                if not cursors:
                    del self._cursors[cursor.kernel_id]
                if cursor.named:
                    await self._store(cursor, str(cursor.position))

    async def _store(self, cursor: Cursor, value: str) -> None:
        expires_at = time.time() + _KEPT_S
        await self._records.put(
            Record(
                kind=_KIND,
                name=cursor.name,
                value=value,
                key_id=cursor.key_id,
                expires_at=expires_at,
            )
        )
