"""Lets a cluster's gateways see that another one is running a refinement, and have it stopped."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable

from kernelgate.errors import StorageError
from kernelgate.schemas.records import Record
from kernelgate.settings import Settings
from kernelgate.store.records import StoredRecords

POLL_S = 0.25
_ALIVE, _CANCELLED = "refinement-alive", "refinement-cancelled"


class RefinementLeases:
    """Records which gateway runs each refinement, in records that expire unless renewed.

    On one machine it stores nothing: a refinement that this process does not run is not running.
    """

    def __init__(self, records: StoredRecords, settings: Settings) -> None:
        self._records = records
        self._shared = settings.clustered
        self._lease_s = settings.cluster.lease_s
        self._me = uuid.uuid4().hex

    async def claim(self, id: str) -> bool:
        """Takes the refinement's lease, and returns False if another gateway has it."""
        if not self._shared:
            return True
        return (await self._records.put(self._record(_ALIVE, id), replace=False)).value == self._me

    async def elsewhere(self, id: str) -> bool:
        """Returns whether another gateway is running the refinement."""
        record = await self._records.get(_ALIVE, id) if self._shared else None
        return record is not None and record.value != self._me

    async def ask_to_cancel(self, id: str) -> None:
        await self._records.put(self._record(_CANCELLED, id))

    async def renew(self, id: str, on_cancelled: Callable[[], None]) -> None:
        """Keeps renewing the lease, and calls `on_cancelled` if another gateway asks for a stop."""
        renewed_at = time.monotonic()
        while self._shared:
            await asyncio.sleep(POLL_S)
            with contextlib.suppress(StorageError):
                if await self._records.get(_CANCELLED, id):
                    on_cancelled()
                if time.monotonic() - renewed_at > self._lease_s / 4:
                    renewed_at = time.monotonic()
                    await self._records.put(self._record(_ALIVE, id))

    async def release(self, id: str) -> None:
        if self._shared:
            await self._records.pop(_ALIVE, id)

    def _record(self, kind: str, id: str) -> Record:
        return Record(kind=kind, name=id, value=self._me, expires_at=time.time() + self._lease_s)
