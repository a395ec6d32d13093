"""Works out how many more bytes of files a session may store."""

import asyncio
import logging
import shutil
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts import disk, quotas
from kernelgate.errors import NotFound, OverQuota, Refusal, StorageError, TooLarge, Unavailable
from kernelgate.sessions.context import Context
from kernelgate.settings import Settings
from kernelgate.store import holdings, keys, sessions, usage
from kernelgate.store.blobs import RESERVE_BYTES

_DATABASE_PATIENCE_S = 2

log = logging.getLogger(__name__)


class FreeSpace(NamedTuple):
    """The bytes that are left under the tightest limit."""

    size: int
    refusal: Refusal
    """The error for a caller who needs more."""


def disk_full() -> Refusal:
    return Unavailable("the server's disk is full or failing")


def free_disk(context: Context) -> int:
    return shutil.disk_usage(context.jail.scratch_path().parent).free - RESERVE_BYTES


def under_quotas(db: Connection, settings: Settings, session_id: str) -> FreeSpace:
    """Returns what is left under the session's quota, the key's, and the key's share of
    the disk.
    """
    message = f"the session's {settings.files_mb} MB for the history of its files are used up"
    used = holdings.stored_bytes(db, "files", session_id)
    rooms = [FreeSpace((settings.files_mb << 20) - used, TooLarge(message))]
    key = keys.get(db, sessions.get(db, session_id).key_id)
    if storage_mb := quotas.policy_of(key, settings).storage_mb:
        size = (storage_mb << 20) - usage.stored_bytes(db, key.id)
        message = f"the key's {storage_mb} MB of storage are used up. Purge a session"
        rooms.append(FreeSpace(size, OverQuota(message, "storage_mb", 60)))
    if (share := disk.room_for_key(db, key.id, settings)) < rooms[0].size:
        rooms.append(FreeSpace(int(share), disk.refusal()))
    return min(rooms, key=lambda room: room.size)


class FreeSpaceGauge:
    """Reads a session's free space, and falls back on the last reading if the database fails."""

    def __init__(self, context: Context, session_id: str) -> None:
        self._context = context
        self._session_id = session_id
        self._last = FreeSpace(
            context.settings.files_mb << 20, Unavailable("the database is failing")
        )
        self._unrecorded = 0

    async def read(self) -> FreeSpace:
        context, unrecorded = self._context, self._unrecorded
        try:
            async with asyncio.timeout(_DATABASE_PATIENCE_S):
                room = await context.store.db.read(under_quotas, context.settings, self._session_id)
            self._last = room._replace(size=room.size - unrecorded)
        except (StorageError, NotFound, TimeoutError) as error:
            log.warning("session %s: its quotas could not be read: %r", self._session_id, error)
        return self._last

    def take(self, size: int, recorded: asyncio.Future[None]) -> None:
        """Counts bytes that the database will know of once `recorded` is done."""

        def settle(_: object) -> None:
            self._unrecorded -= size

        self._unrecorded += size
        self._last = self._last._replace(size=self._last.size - size)
        recorded.add_done_callback(settle)
