"""Who is connected to each kernel, and how far each has read, so that a reconnect can go on."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Records
from kernelgate.tasks import Tasks

_KIND = "jupyter_seat"
_KEPT_S = 86400
_OCCUPIED = "occupied"
"""Stored in place of a position, so it is still there if the server ends without warning."""


@dataclass(eq=False)
class Seat:
    kernel_id: str
    client: str
    key_id: str
    named: bool
    """Whether the client gave a `session_id`, without which it cannot come back."""
    position: int
    """The last event that it is known to have."""
    evict: Callable[[], None]
    present: bool = True
    orphaned: bool = False
    """It was connected to a server that died, so its requests may never be answered."""

    @classmethod
    def new(
        cls, caller: Caller, kernel_id: str, name: str, position: int, evict: Callable[[], None]
    ) -> "Seat":
        client = hashlib.sha256(name.encode() or secrets.token_bytes()).hexdigest()[:16]
        return cls(kernel_id, client, caller.key_id, bool(name), position, evict)

    @property
    def name(self) -> str:
        return f"{self.kernel_id}/{self.client}"


class Seats:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._seats: dict[str, dict[str, Seat]] = {}
        """By kernel and client. One that has been left stays until its position is stored."""
        self._storing = asyncio.Lock()
        self._tasks = Tasks()
        self._closed = False

    def taken(self, kernel_id: str) -> int:
        return sum(seat.present for seat in self._seats.get(kernel_id, {}).values())

    async def take(self, seat: Seat) -> None:
        """Moves it back to where its client was. A socket that still holds it is stale."""
        if not seat.named:
            self._seats.setdefault(seat.kernel_id, {})[seat.client] = seat
            return
        async with self._storing:
            if before := self._seats.get(seat.kernel_id, {}).get(seat.client):
                before.evict()
                seat.position = before.position
            elif record := await self._records.get(_KIND, seat.name):
                seat.orphaned = record.value == _OCCUPIED
                seat.position = seat.position if seat.orphaned else int(record.value)
            self._seats.setdefault(seat.kernel_id, {})[seat.client] = seat
            await self._store(seat, _OCCUPIED)

    def leave(self, seat: Seat) -> None:
        seat.present = False
        if not self._closed:
            self._tasks.start(self._vacate(seat))

    async def close(self) -> None:
        self._closed = True
        for seat in [seat for seats in self._seats.values() for seat in seats.values()]:
            await self._vacate(seat)
        await self._tasks.cancel()

    async def _vacate(self, seat: Seat) -> None:
        async with self._storing:
            seats = self._seats.get(seat.kernel_id, {})
            if seats.get(seat.client) is seat:
                del seats[seat.client]
                if not seats:
                    del self._seats[seat.kernel_id]
                if seat.named:
                    await self._store(seat, str(seat.position))

    async def _store(self, seat: Seat, value: str) -> None:
        expires_at = time.time() + _KEPT_S
        await self._records.put(
            Record(
                kind=_KIND, name=seat.name, value=value, key_id=seat.key_id, expires_at=expires_at
            )
        )
