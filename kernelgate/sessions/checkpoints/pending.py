"""Waits for checkpoints that are on their way to the store, from this process or a worker."""

import asyncio
from collections.abc import Collection

from sqlalchemy import Connection

from kernelgate.store import checkpoints, versions
from kernelgate.store.database import Database

_MAX_WAIT_S = 20
_POLL_S = 0.03


async def wait_for_checkpoints(db: Database, session_id: str, among: Collection[int]) -> None:
    def pending(db: Connection) -> bool:
        waiting = versions.pending(db, session_id, among)
        stored = checkpoints.restorable(db, session_id, lambda _: True, waiting) if waiting else {}
        return len(stored) < len(waiting)

    for _ in range(round(_MAX_WAIT_S / _POLL_S)):
        if not await db.read(pending):
            return
        await asyncio.sleep(_POLL_S)
