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

from kernelgate.errors import (
    Conflict,
    NotFound,
    OverQuota,
    SandboxError,
    StorageError,
    TooLarge,
    Unavailable,
)
from kernelgate.guest.workdir import MAX_ENTRIES
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.link import GuestError
from kernelgate.sessions import ledger
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.spool import Spool
from kernelgate.store import holdings, manifests, sessions
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Entry, Manifest, Piece
from kernelgate.store.pages import PAGE

log = logging.getLogger(__name__)


class Workspace:
    def __init__(self, context: Context, session_id: str, journal: Journal) -> None:
        self._journal = journal
        self.lock = asyncio.Lock()
        """Held while the record or the copy changes. Unlike a turn, it is free during a cell."""
        self._context = context
        self._db = context.store.db
        self._session_id = session_id
        self._kernel: Kernel | None = None
        self._present: Manifest = {}
        self._skipped = 0

    async def lay_out(self, kernel: Kernel, present: Manifest, wanted: Manifest) -> Manifest:
        """Turn the kernel's directory from `present` into `wanted`, as far as that is stored."""
        result = {}
        for path, entry in sorted(present.items(), reverse=True):
            other = wanted.get(path)
            if entry != other and not (other and other.type == entry.type and other.stored):
                with contextlib.suppress(GuestError):
                    await kernel.files.remove(path)

        def growth(path: str) -> int:
            return wanted[path].size - (present[path].size if path in present else 0)

        # Files are overwritten in place, so that open ones stay open. Those that shrink go first.
        for path in sorted(wanted, key=growth):
            entry = wanted[path]
            try:
                if entry != present.get(path):
                    if not entry.stored:
                        continue
                    await self._write(kernel, entry)
            except (GuestError, StorageError) as error:
                log.warning("session %s: a file was not put back: %s", self._session_id, error)
            result[path] = entry
        return result

    def attach(self, kernel: Kernel | None, present: Manifest | None = None) -> None:
        self._kernel, self._present = kernel, present or {}

    async def collect(self) -> tuple[list[Entry], list[str]]:
        """Record what the code changed; gives those entries and any warnings. Needs the lock."""
        if not (self._kernel and self._kernel.alive):
            return [], []
        warnings = []
        with contextlib.closing(Spool(self._context)) as spool:
            try:
                changes = await self._kernel.files.scan(spool.write)
            except SandboxError:
                return [], []
            blob = None
            try:
                blob = await spool.store(self._session_id) if spool.size else None
            except (OverQuota, TooLarge, Unavailable) as refusal:
                warnings.append(f"Changed files are only in the sandbox: {refusal}.")
        if changes.skipped > self._skipped:
            warnings.append(
                f"Some files are only in the sandbox: there are over {MAX_ENTRIES:,}, or they are "
                "unreadable, or sparse, or their path is too long or not UTF-8."
            )
        self._skipped = changes.skipped
        changed, offset = [], 0
        for entry in changes.changed:
            piece = Piece(blob, offset, entry.size) if blob and entry.size else None
            changed.append(entry.model_copy(update={"piece": piece}))
            offset += entry.size
        if changed or changes.removed:
            removed = set(changes.removed)
            kept = {path: entry for path, entry in self._present.items() if path not in removed}
            merged = kept | {entry.path: entry for entry in changed}
            self._present = dict(list(merged.items())[: 2 * MAX_ENTRIES])
            await self._db.write(self._record, self._present, {blob: spool.size} if blob else {})
        return changed, warnings

    async def upload(self, path: str, chunks: AsyncIterator[bytes]) -> Entry:
        session, _ = await self._db.read(ledger.open_session, self._session_id)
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
            async with self.lock:
                before = await self._current()
                _check_way_is_clear(before, path)
                after = manifests.including(before, entry)
                used = sum(-(-other.size // PAGE) * PAGE for other in after.values())
                if used > disk_mb << 20 or len(after) > MAX_ENTRIES:
                    raise no_room
                if not await self._put(entry, before.get(path)):
                    raise no_room
                await self._db.write(self._record, after, {blob: spool.size} if blob else {}, entry)
                self._present = after if self._kernel else {}
        except (Conflict, TooLarge, NotFound):
            await self._context.store.delete_blobs([blob] if blob else [])
            raise
        return entry

    async def delete(self, path: str) -> None:
        def forget(db: Connection) -> None:
            self._record(db, after, {})
            manifests.forget_uploads(db, self._session_id, path)

        async with self.lock:
            before = await self._current()
            if path not in before:
                raise NotFound(f"there is no file {path!r}")
            try:
                if self._kernel:
                    await self._kernel.files.remove(path)
            except GuestError as error:
                raise Conflict(f"{path!r} cannot be deleted: {error}") from error
            except SandboxError:
                pass
            after = manifests.without(before, path)
            self._present = after if self._kernel else {}
            await self._db.write(forget)

    async def _current(self) -> Manifest:
        return self._present if self._kernel else await self._db.read(recorded, self._session_id)

    async def _put(self, entry: Entry, replaced: Entry | None) -> bool:
        """Gives False if the sandbox's disk is full. A dead kernel's successor gets the file."""
        kernel = self._kernel
        try:
            if kernel:
                await self._write(kernel, entry)
        except GuestError as error:
            assert kernel
            with contextlib.suppress(SandboxError):
                await self.lay_out(
                    kernel, {entry.path: entry}, {entry.path: replaced} if replaced else {}
                )
            if error.errno == errno.ENOSPC:
                return False
            raise Conflict(f"{entry.path!r} cannot be written: {error}") from error
        except SandboxError:
            pass
        return True

    async def _write(self, kernel: Kernel, entry: Entry) -> None:
        if entry.piece is None:
            await kernel.files.write(entry, 0, b"")
            return
        offset = 0
        async for chunk in self._context.store.read(entry.piece):
            await kernel.files.write(entry, offset, chunk)
            offset += len(chunk)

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
