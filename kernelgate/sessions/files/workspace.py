"""Keeps the store's record of a working directory and the sandbox's copy of it alike.

The record is the truth: a kernel may die at any time, and the next one is laid out from it.
"""

import asyncio
import contextlib
import errno
import time
from collections.abc import AsyncIterator, Mapping

from sqlalchemy import Connection

from kernelgate.accounts.budgets import require_open
from kernelgate.errors import Conflict, NotFound, Refusal, SandboxError, TooLarge, UnreadableBlob
from kernelgate.guest.scan import MAX_ENTRIES
from kernelgate.kernels.files import Change
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.link import GuestError
from kernelgate.sessions.context import Context
from kernelgate.sessions.files import intake
from kernelgate.sessions.files.directory import Directory, FileChanges
from kernelgate.sessions.files.intake import Arrival
from kernelgate.sessions.files.room import RoomGauge, under_quotas
from kernelgate.sessions.files.spool import Spool
from kernelgate.store import holdings, manifests, sessions
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Entry, Manifest
from kernelgate.store.pages import PAGE


class Workspace:
    def __init__(self, context: Context, session_id: str, journal: Journal) -> None:
        self._context = context
        self._db = context.store.db
        self._session_id = session_id
        self._journal = journal
        self._gauge = RoomGauge(context, session_id)
        self._lock = asyncio.Lock()
        self._directory: Directory | None = None
        self._recorded: Manifest | None = None
        """The attached directory's manifest when the record was last known to match it."""

    def locked(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Keeps out uploads and deletes. It is not re-entrant."""
        return self._lock

    async def lay_out(self, kernel: Kernel, present: Manifest, wanted: Manifest) -> Directory:
        """`present` is the manifest of the kernel's checkpoint, if any. No record changes."""
        directory = Directory(self._context, self._session_id, self._journal, self._gauge, kernel)
        directory.manifest = present
        await directory.turn_into(wanted)
        return directory

    def attach(self, directory: Directory | None) -> None:
        """Make it the one that uploads and deletes reach. Needs `locked`."""
        self._directory = directory
        self._recorded = directory.asked_for if directory else None

    async def mend(self) -> None:
        """Before a cell: write the files whose blobs could not be read, if they can be now."""
        if (directory := self._directory) and directory.writer.problems:
            async with self._lock:
                with contextlib.suppress(SandboxError):
                    await directory.mend()

    async def collect(self, *, report: bool) -> FileChanges:
        """Record what the code changed. Needs `locked`. Warnings wait for a call that reports."""
        directory = self._directory
        if not (directory and directory.kernel.alive):
            return FileChanges([], [], [])
        changes = await directory.collect(report=report)
        if directory.manifest is not self._recorded:
            manifest = self._recorded = directory.manifest
            self._journal.record(lambda db: self._record(db, manifest))
        return changes

    async def upload(self, path: str, chunks: AsyncIterator[bytes]) -> Entry:
        session, _ = await self._db.read(require_open, self._session_id)
        disk_mb = session.limits.disk_mb
        no_room = TooLarge(f"{path!r} does not fit the session's disk of {disk_mb} MB")
        with contextlib.closing(Spool(self._context.jail.scratch_path())) as spool:
            async for chunk in chunks:
                if spool.size + len(chunk) > disk_mb << 20:
                    raise no_room
                await spool.write(chunk)
            entry, new_blobs = await self._store(path, spool)

        def add(db: Connection) -> int:
            room = under_quotas(db, self._context.settings, self._session_id)
            if new_blobs and sum(new_blobs.values()) > room.size:
                raise room.refusal
            number = sessions.get(db, self._session_id).uploads + 1
            manifests.add_upload(db, self._session_id, number, entry)
            holdings.keep_files(db, self._session_id, new_blobs)
            self._record(db, after, uploads=number)
            return number

        async with self._lock:
            try:
                before = await self._current()
                _check_way_is_clear(before, path)
                after = manifests.including(before, entry)
                if len(after) > max(len(before), MAX_ENTRIES):
                    raise TooLarge(f"the session already has {MAX_ENTRIES:,} files and folders")
                if _disk_bytes(after) > max(_disk_bytes(before), disk_mb << 20):
                    raise no_room
                number = await self._journal.commit(add)
            except Refusal:
                await self._context.store.delete_blobs(new_blobs)
                raise
            try:
                await self._write(entry, after)
            except GuestError as error:
                await self._take_back(entry, number, new_blobs, touched=error.errno != errno.EFBIG)
                if error.errno in (errno.ENOSPC, errno.EFBIG):
                    raise no_room from error
                raise Conflict(f"{path!r} cannot be written: {error}") from error
        return entry

    async def delete(self, path: str) -> None:
        async with self._lock:
            before = await self._current()
            if path not in before:
                raise NotFound(f"there is no file {path!r}")
            after = manifests.without(before, path)

            def remove(db: Connection) -> dict[int, Entry]:
                self._record(db, after)
                return manifests.forget_uploads(db, self._session_id, path)

            def put_back(db: Connection) -> None:
                self._record(db, before)
                for number, entry in forgotten.items():
                    manifests.add_upload(db, self._session_id, number, entry)

            forgotten = await self._journal.commit(remove)
            if directory := self._directory:
                try:
                    await directory.kernel.files.remove(path)
                except GuestError as error:
                    self._journal.record(put_back)
                    await self._journal.try_flush()
                    raise Conflict(f"{path!r} cannot be deleted: {error}") from error
                except SandboxError:
                    pass
                directory.replace(after)
                self._recorded = after

    async def _current(self) -> Manifest:
        if directory := self._directory:
            return directory.manifest
        await self._journal.flush()
        return await self._db.read(recorded, self._session_id)

    async def _store(self, path: str, spool: Spool) -> tuple[Entry, dict[str, int]]:
        """Gives the upload's entry, and the blobs that nothing holds yet."""
        change = Change(path=path, type="file", size=spool.size, modified=time.time())
        arrivals = [Arrival(change, 0, (await self._current()).get(path))]
        room = await self._db.read(under_quotas, self._context.settings, self._session_id)
        taken = await asyncio.to_thread(intake.store, self._context, spool, arrivals, (), room)
        if taken.refused:
            raise taken.refused[path][1]
        return taken.stored[path], taken.new_blobs

    async def _write(self, entry: Entry, after: Manifest) -> None:
        """The record has the upload already, so a dead kernel's successor gets it."""
        if directory := self._directory:
            try:
                await directory.writer.write(entry)
            except GuestError:
                raise
            except SandboxError:
                pass
            except UnreadableBlob:
                with contextlib.suppress(SandboxError):
                    entry = await directory.writer.put(entry)
            self._recorded = after
            directory.replace(after | {entry.path: entry} if entry.missing else after)

    async def _take_back(
        self, upload: Entry, number: int, new_blobs: Mapping[str, int], *, touched: bool
    ) -> None:
        """Undo an upload that the sandbox refused, there and in the record."""
        directory = self._directory
        assert directory
        replaced = directory.manifest.get(upload.path)
        with contextlib.suppress(SandboxError):
            if touched and replaced and replaced.stored:
                directory.replace(
                    directory.manifest | {upload.path: await directory.writer.put(replaced)}
                )
            elif touched:
                await directory.kernel.files.remove(upload.path)
                directory.replace(manifests.without(directory.manifest, upload.path))
        manifest = self._recorded = directory.manifest

        def undo(db: Connection) -> list[str]:
            self._record(db, manifest)
            manifests.drop_upload(db, self._session_id, number)
            return [b for name in new_blobs for b in holdings.release(db, self._session_id, name)]

        undone = self._journal.record(undo)
        await self._journal.try_flush()
        if undone.done():
            await self._context.store.delete_blobs(undone.result() or ())

    def _record(self, db: Connection, manifest: Manifest, **more: int) -> None:
        sessions.get(db, self._session_id)
        number = manifests.add(db, self._session_id, manifest)
        sessions.change(db, self._session_id, manifest=number, **more)


def recorded(db: Connection, session_id: str) -> Manifest:
    return manifests.get(db, session_id, sessions.get(db, session_id).manifest)


def _disk_bytes(manifest: Manifest) -> int:
    return sum(-(-entry.size // PAGE) * PAGE for entry in manifest.values())


def _check_way_is_clear(manifest: Manifest, path: str) -> None:
    if path in manifest and manifest[path].type == "directory":
        raise Conflict(f"{path!r} is a folder")
    for parent in manifests.parents(path):
        if parent in manifest and manifest[parent].type != "directory":
            raise Conflict(f"{parent!r} is not a folder")
