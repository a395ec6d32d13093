"""One kernel's working directory, and all that the host knows of it."""

import contextlib
import logging
from typing import NamedTuple

from kernelgate.errors import (
    OverQuota,
    SandboxError,
    StorageError,
    TooLarge,
    Unavailable,
)
from kernelgate.guest.workdir import MAX_ENTRIES
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.link import GuestError
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.spool import Spool
from kernelgate.store import holdings
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Entry, Manifest, Piece

log = logging.getLogger(__name__)


class FileChanges(NamedTuple):
    changed: list[Entry]
    removed: list[str]
    warnings: list[str]


class Directory:
    def __init__(
        self, context: Context, session_id: str, journal: Journal, kernel: Kernel, present: Manifest
    ) -> None:
        self.kernel = kernel
        self.manifest = present
        """What the record should say."""
        self._context = context
        self._session_id = session_id
        self._journal = journal
        self._skipped = 0

    async def turn_into(self, wanted: Manifest) -> None:
        present = self.manifest
        result = {}
        for path, entry in sorted(present.items(), reverse=True):
            other = wanted.get(path)
            if entry != other and not (other and other.type == entry.type and other.stored):
                with contextlib.suppress(GuestError):
                    await self.kernel.files.remove(path)

        def growth(path: str) -> int:
            return wanted[path].size - (present[path].size if path in present else 0)

        # Files are overwritten in place, so that open ones stay open. Those that shrink go first.
        for path in sorted(wanted, key=growth):
            entry = wanted[path]
            try:
                if entry != present.get(path):
                    if not entry.stored:
                        continue
                    await self.write(entry)
            except (GuestError, StorageError) as error:
                log.warning("session %s: a file was not put back: %s", self._session_id, error)
            result[path] = entry
        self.manifest = result

    async def discard_changes(self) -> Manifest:
        """Note what a replayed cell changed, and store nothing."""

        async def discard(_: bytes) -> None:
            pass

        changes = await self.kernel.files.scan(discard)
        kept = {path: entry for path, entry in self.manifest.items() if path not in changes.removed}
        self.manifest = kept | {entry.path: entry for entry in changes.changed}
        return self.manifest

    async def collect(self) -> FileChanges:
        """Store what the code changed. The session's manifest does not move."""
        warnings = []
        with contextlib.closing(Spool(self._context)) as spool:
            try:
                changes = await self.kernel.files.scan(spool.write)
            except SandboxError:
                return FileChanges([], [], [])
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
            kept = {path: entry for path, entry in self.manifest.items() if path not in removed}
            merged = kept | {entry.path: entry for entry in changed}
            self.manifest = dict(list(merged.items())[: 2 * MAX_ENTRIES])
        if blob:
            sizes = {blob: spool.size}
            self._journal.record(lambda db: holdings.keep_files(db, self._session_id, sizes))
        return FileChanges(changed, changes.removed, warnings)

    async def write(self, entry: Entry) -> None:
        if entry.piece is None:
            await self.kernel.files.write(entry, 0, b"")
            return
        offset = 0
        async for chunk in self._context.store.read(entry.piece):
            await self.kernel.files.write(entry, offset, chunk)
            offset += len(chunk)
