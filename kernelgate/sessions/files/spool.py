"""Files on their way into the store."""

import asyncio
import contextlib
from typing import BinaryIO

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.errors import TooLarge, Unavailable
from kernelgate.sessions.context import Context
from kernelgate.store import holdings, keys, sessions
from kernelgate.store.blobs import require_room


class Spool:
    """Bytes on their way into one blob. Once the disk fails it, it only counts them."""

    def __init__(self, context: Context) -> None:
        self.size = 0
        self.failed = False
        self._context = context
        self._path = context.jail.scratch_path()
        self._file: BinaryIO | None = None

    async def write(self, data: bytes) -> None:
        self.size += len(data)
        if not self.failed:
            await asyncio.to_thread(self._write, data)

    def _write(self, data: bytes) -> None:
        try:
            require_room(self._path.parent, len(data))
            self._file = self._file or open(self._path, "wb")  # noqa: SIM115
            self._file.write(data)
            self._file.flush()
        except OSError:
            self.failed = True

    async def store(self, session_id: str) -> str:
        """Gives the blob's name. Refuses if the disk or a quota is full."""
        context = self._context
        await context.store.db.read(self._check_quotas, session_id)
        if not self.failed:
            with contextlib.suppress(OSError):
                return await asyncio.to_thread(context.store.blobs.put_file, self._path)
        raise Unavailable("the server's disk is full")

    def _check_quotas(self, db: Connection, session_id: str) -> None:
        settings = self._context.settings
        quota_mb = settings.files_mb
        if holdings.stored_bytes(db, "files", session_id) + self.size > quota_mb << 20:
            raise TooLarge(f"the session's {quota_mb} MB for the history of its files are used up")
        key = keys.get(db, sessions.get(db, session_id).key_id)
        quotas.admit_bytes(db, key.id, quotas.policy_of(key, settings), self.size)

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                self._file.close()
            self._path.unlink(missing_ok=True)
