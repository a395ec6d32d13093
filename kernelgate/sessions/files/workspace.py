"""Keeps the store's record of a working directory and the sandbox's copy of it alike.

The record is the truth: a kernel may die at any time, and the next one is laid out from it.
"""

import asyncio
import contextlib
import errno
import logging
import time
from collections.abc import AsyncIterator, Mapping

from sqlalchemy import Connection

from kernelgate.accounts.budgets import require_open
from kernelgate.errors import (
    Conflict,
    NotFound,
    SandboxError,
    TooLarge,
)
from kernelgate.guest.workdir import MAX_ENTRIES
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.link import GuestError
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.directory import Directory, FileChanges
from kernelgate.sessions.files.spool import Spool
from kernelgate.store import holdings, manifests, sessions
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Entry, Manifest, Piece
from kernelgate.store.pages import PAGE

log = logging.getLogger(__name__)


class Workspace:
    def __init__(self, context: Context, session_id: str, journal: Journal) -> None:
        self._journal = journal
        self._lock = asyncio.Lock()
        self._context = context
        self._db = context.store.db
        self._session_id = session_id
        self._directory: Directory | None = None
        self._warnings: list[str] = []

    def locked(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Keeps out uploads and deletes. It is not re-entrant."""
        return self._lock

    async def lay_out(self, kernel: Kernel, present: Manifest, wanted: Manifest) -> Directory:
        """`present` is the manifest of the kernel's checkpoint, if any. No record changes."""
        directory = Directory(self._context, self._session_id, self._journal, kernel, present)
        await directory.turn_into(wanted)
        return directory

    def attach(self, directory: Directory | None) -> None:
        """Make it the one that uploads and deletes reach. Needs `locked`."""
        self._directory = directory

    async def collect(self, *, report: bool) -> FileChanges:
        """Record what the code changed. Needs `locked`. Warnings wait for a call that reports."""
        directory = self._directory
        if not (directory and directory.kernel.alive):
            return FileChanges([], [], [])
        changes = await directory.collect()
        if changes.changed or changes.removed:
            manifest = directory.manifest
            self._journal.record(lambda db: self._record(db, manifest, {}))
            await self._journal.try_flush()
        self._warnings += changes.warnings
        if not report:
            return changes._replace(warnings=[])
        warnings, self._warnings = self._warnings, []
        return changes._replace(warnings=warnings)

    async def upload(self, path: str, chunks: AsyncIterator[bytes]) -> Entry:
        session, _ = await self._db.read(require_open, self._session_id)
        disk_mb = session.limits.disk_mb
        no_room = TooLarge(f"{path!r} does not fit the session's disk of {disk_mb} MB")
        with contextlib.closing(Spool(self._context)) as spool:
            async for chunk in chunks:
                if spool.size + len(chunk) > disk_mb << 20:
                    raise no_room
                await spool.write(chunk)
            blob = await spool.store(self._session_id) if spool.size else None
        piece = Piece(blob, 0, spool.size) if blob else None
        entry = Entry(path=path, type="file", size=spool.size, modified=time.time(), piece=piece)
        try:
            async with self._lock:
                before = await self._current()
                _check_way_is_clear(before, path)
                after = manifests.including(before, entry)
                used = sum(-(-other.size // PAGE) * PAGE for other in after.values())
                if used > disk_mb << 20 or len(after) > MAX_ENTRIES:
                    raise no_room
                if not await self._put(entry, before.get(path)):
                    raise no_room
                sizes = {blob: spool.size} if blob else {}
                await self._journal.commit(lambda db: self._record(db, after, sizes, entry))
                if self._directory:
                    self._directory.manifest = after
        except (Conflict, TooLarge, NotFound):
            await self._context.store.delete_blobs([blob] if blob else [])
            raise
        return entry

    async def delete(self, path: str) -> None:
        def forget(db: Connection) -> None:
            self._record(db, after, {})
            manifests.forget_uploads(db, self._session_id, path)

        async with self._lock:
            before = await self._current()
            if path not in before:
                raise NotFound(f"there is no file {path!r}")
            try:
                if self._directory:
                    await self._directory.kernel.files.remove(path)
            except GuestError as error:
                raise Conflict(f"{path!r} cannot be deleted: {error}") from error
            except SandboxError:
                pass
            after = manifests.without(before, path)
            if self._directory:
                self._directory.manifest = after
            await self._journal.commit(forget)

    async def _current(self) -> Manifest:
        if self._directory:
            return self._directory.manifest
        await self._journal.flush()
        return await self._db.read(recorded, self._session_id)

    async def _put(self, entry: Entry, replaced: Entry | None) -> bool:
        """Gives False if the sandbox's disk is full. A dead kernel's successor gets the file."""
        directory = self._directory
        try:
            if directory:
                await directory.write(entry)
        except GuestError as error:
            assert directory
            with contextlib.suppress(SandboxError):
                await self.lay_out(
                    directory.kernel,
                    {entry.path: entry},
                    {entry.path: replaced} if replaced else {},
                )
            if error.errno == errno.ENOSPC:
                return False
            raise Conflict(f"{entry.path!r} cannot be written: {error}") from error
        except SandboxError:
            pass
        return True

    def _record(
        self,
        db: Connection,
        manifest: Manifest,
        new_blobs: Mapping[str, int],
        upload: Entry | None = None,
    ) -> None:
        uploads = sessions.get(db, self._session_id).uploads + bool(upload)
        if upload:
            manifests.add_upload(db, self._session_id, uploads, upload)
        holdings.keep_files(db, self._session_id, new_blobs)
        number = manifests.add(db, self._session_id, manifest)
        sessions.change(db, self._session_id, manifest=number, uploads=uploads)


def recorded(db: Connection, session_id: str) -> Manifest:
    return manifests.get(db, session_id, sessions.get(db, session_id).manifest)


def _check_way_is_clear(manifest: Manifest, path: str) -> None:
    if path in manifest and manifest[path].type == "directory":
        raise Conflict(f"{path!r} is a folder")
    for parent in manifests.parents(path):
        if parent in manifest and manifest[parent].type != "directory":
            raise Conflict(f"{parent!r} is not a folder")
