"""Follows one kernel's working directory: stores what its code changes, and writes files to it."""

import asyncio
import contextlib
import functools
import math
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from kernelgate.errors import SandboxError, TooLarge, Unavailable
from kernelgate.guest.write_ahead import SUFFIX
from kernelgate.kernels.files import ScanListing, ScannedEntry
from kernelgate.kernels.kernel import Kernel
from kernelgate.sandbox.sandbox import Layer
from kernelgate.sessions.context import Context
from kernelgate.sessions.files import intake, notices
from kernelgate.sessions.files.intake import IntakeResult, ReceivedFile, entry_of
from kernelgate.sessions.files.layering import Layering
from kernelgate.sessions.files.layout import FileWriter, linked_names, placeholder
from kernelgate.sessions.files.room import FreeSpace, FreeSpaceGauge, free_disk
from kernelgate.sessions.files.spool import Spool
from kernelgate.sessions.files.system import ImagePaths
from kernelgate.store import file_groups, holdings, lookup, manifests
from kernelgate.store.entries import (
    Entry,
    Manifest,
    MergedDatabase,
    as_stored,
    fingerprint,
    is_system,
)
from kernelgate.store.journal import Journal

MAX_TEXT_CHARS = 32 << 20
"""The most characters that a manifest's paths and link targets may have together."""

_MAX_WAITING_CHARS = 512
_MAX_LOSSES = 8
_SMALL_BYTES, _SMALL_ENTRIES = 4 << 20, 50
"""An old relay misses writes through a mapping, so it is made to send all its files: after each
cell if they are no more than this, and otherwise with each checkpoint.
"""
_NO_ROOM = FreeSpace(0, TooLarge("a replayed cell stores nothing"))
"""The quota that keeps a replayed cell's files from being stored."""
_INLINE_ENTRIES = 200
"""More changes than this are applied in a thread, so that other sessions need not wait."""
_FULL_BYTES = 4096


class FileChanges(NamedTuple):
    """The files that code has changed and removed, and warnings about any that were not stored."""

    changed: list[Entry]
    removed: list[str]
    warnings: list[str]


class _SpaceNeeded(NamedTuple):
    """The bytes that must be free before a file that was left out is fetched again."""

    quota: float = 0
    disk: float = 0


class Directory:
    """The host's knowledge of one sandbox's working directory.

    `manifest` says truthfully how the sandbox and the store differ. A file that could not be stored
    is marked as left out, and is fetched again once there is room. A stored file that could not be
    written is marked as missing, and is retried before each cell. Both lead to warnings. The class
    stores blobs, but never changes which manifest is the session's: `Workspace` does that.
    """

    def __init__(
        self,
        context: Context,
        owner: tuple[str, str],
        journal: Journal,
        gauge: FreeSpaceGauge,
        kernel: Kernel,
    ) -> None:
        """`owner` has the ids of the key and the session."""
        _, session_id = owner
        self.kernel = kernel
        self._image = ImagePaths(context.jail.image_root(kernel.runtime))
        self.layering = Layering(context, owner, journal, kernel, self._image)
        self._max_files = kernel.files.max_files
        self.is_full = False
        """Whether the last scan found the disk full."""
        self.writer = FileWriter(context.store, kernel.files, session_id)
        self.manifest: Manifest = {}
        """The directory's files. The manifest is replaced, never changed in place."""
        self.last_target: Manifest = self.manifest
        """The argument of the last `sync_to`. It is the same object as `manifest` until they
        differ.
        """
        self._context = context
        self._session_id = session_id
        self._journal = journal
        self._gauge = gauge
        self._unstored: dict[str, _SpaceNeeded] = {}
        """The files that were left out, each with the space that it needs."""
        self._losses: list[str] = []
        self._refusals: dict[str, str] = {}
        self._skipped = 0
        self._crowded_out = False
        """Whether the sandbox has had a file that could not even be listed."""
        self._skipped_warnings: list[str] = []
        self._skipped_told: list[str] = []
        self.has_final_scan = False
        """Whether the kernel has exited, and `collect` has stored the files as it left them."""
        self._final_spool = Spool(context.jail.scratch_path())
        weakref.finalize(self, self._final_spool.close)
        kernel.files.expect_final_scan(self._final_spool.write)

    async def sync_to(self, wanted: Manifest, stack: Sequence[Layer] = ()) -> None:
        """Makes the sandbox's files those of `wanted`, and notes unstored changes that are lost.

        An unused machine gets most of them at once, as layers on top of `stack`.
        """
        present, machine = self.manifest, self.kernel.machine
        if machine.unused and self.layering.is_heavy(wanted):
            async with self.layering.prepare(wanted, stack) as move:
                if move:
                    await self.layering.mount(move)
                    present = move.split.cold
        machine.unused &= not wanted
        result = await self._write(present, wanted)
        self.last_target = wanted
        self.manifest = wanted if result == wanted else result
        self._unstored = dict.fromkeys(manifests.left_out(result), _SpaceNeeded())
        self._refusals.clear()
        lost = [path for path in manifests.left_out(wanted) if path not in self._unstored]
        older = [path for path in lost if path in result]
        self._losses = notices.lost(older, [path for path in lost if path not in result])
        if not self.kernel.spec.machine and any(map(is_system, wanted)):
            self._losses.append(notices.NO_SYSTEM)

    async def _write(self, present: Manifest, wanted: Manifest) -> Manifest:
        """Changes the sandbox's files from `present` to `wanted`, and returns what it then has."""
        if self.kernel.spec.machine:
            # Removing a changed file of the image would not bring the image's own back.
            extra = [path for path in present.keys() - wanted.keys() if path in self._image]
            return await self.writer.sync(present, {p: present[p] for p in extra} | wanted)
        # Only a machine can take the system's files. They stay stored for one that may follow.
        system = {path: entry for path, entry in wanted.items() if is_system(path)}
        present, wanted = (
            {path: entry for path, entry in files.items() if not is_system(path)}
            for files in (present, wanted)
        )
        return await self.writer.sync(present, wanted) | system

    async def remount(self, collect: Callable[[], Awaitable[object]]) -> str | None:
        """Moves the files that have stopped changing into layers, and gives the disk its due size.

        `collect` stores and records the latest changes. Returns the obstacle, if there is one.
        """
        machine, layering = self.kernel.machine, self.layering
        if not self.kernel.spec.machine:
            return "its kernel is from an older release. Restart the session"
        if obstacle := self._unstored_obstacle() or (await machine.holders()).obstacle:
            return obstacle
        async with layering.prepare(self.manifest, self.kernel.spec.layers) as move:
            layering.settle()
            if move is None:
                return "the server has no room to move its files" if layering.must_grow else None
            async with machine.standing_still() as holders:
                await collect()
                if obstacle := holders.obstacle or self._unstored_obstacle():
                    return obstacle
                await layering.mount(move, maps_data=holders.maps_data)
                self.kernel.files.expect_final_scan(self._final_spool.write)
                result = await self._write(move.split.cold, self.manifest)
                if result != self.manifest:
                    self.manifest = result
        return None

    def _unstored_obstacle(self) -> str | None:
        if self._unstored or self._skipped or self._crowded_out:
            return "some of its files are not stored"
        return None

    async def catch_up(self, record: Manifest) -> None:
        """Writes other sessions' changes. `record` must already include this directory's own."""
        paths = set(file_groups.changes(self.manifest, record))
        # A new hard link is made from a name that the file has already.
        if groups := {record[path].link_group for path in paths if path in record} - {None}:
            paths.update(path for path, entry in record.items() if entry.link_group in groups)
        present, wanted = ({p: m[p] for p in paths if p in m} for m in (self.manifest, record))
        written = await self.writer.sync(present, wanted)
        self.replace({p: e for p, e in self.manifest.items() if p not in paths} | written)

    async def retry_missing(self) -> None:
        """Writes the files that could not be written before, if they can be now."""
        for path in self._missing():
            group = self.manifest[path].link_group
            same_as = group and linked_names(self.manifest).get(group)
            if not (entry := await self.writer.retry(self.manifest[path], same_as)).missing:
                self.manifest = self.manifest | {path: entry}

    async def discard_changes(self) -> Manifest:
        """Lists what a replayed cell changed, without storing any of it."""
        await self._scan_changes(keep=False, thorough=False)
        return self.manifest

    async def collect(self, *, report: bool = True) -> FileChanges:
        """Stores what the code has changed, and returns the changes to the working directory.

        Without `report`, warnings are kept for a later call, and an old relay resends every file.
        """
        before, changed = self.manifest, set[str]()
        warnings: list[str] = []
        with contextlib.suppress(SandboxError):
            changed = await self._scan_changes(keep=True, thorough=not report)
            if report:
                warnings = notices.missing(self._missing())
            await self.retry_missing()
        if final := await self.kernel.files.take_final_scan():
            with contextlib.closing(self._final_spool) as spool:
                changed |= await self._apply_scan(final, spool, keep=True, everything=False)
            self.has_final_scan = True
        if report:
            warnings += self._take_warnings()
            self.layering.note_cell()
        if self.manifest is before:
            return FileChanges([], [], warnings)
        find = functools.partial(_visible_changes, before, self.manifest, changed)
        visible = await asyncio.to_thread(find) if len(changed) > _INLINE_ENTRIES else find()
        if self.is_full and (files := [entry for entry in visible if entry.type == "file"]):
            visible.remove(last := max(files, key=lambda entry: entry.modified_ns))
            warnings.append(notices.cut_short(last.path, self.kernel.spec.disk_mb))
        removed = sorted(
            path for path in before.keys() - self.manifest.keys() if not is_system(path)
        )
        return FileChanges(visible, removed, warnings)

    def _missing(self) -> dict[str, str]:
        """Returns why each missing file is missing, and forgets those since deleted or replaced."""
        problems = self.writer.problems
        for path in list(problems):
            if not (path in self.manifest and self.manifest[path].missing):
                del problems[path]
        return dict(problems)

    def _take_warnings(self) -> list[str]:
        refusals = {path: why for path, why in self._refusals.items() if path in self._unstored}
        warnings = [*self._losses, *notices.left_out(refusals)]
        if self._skipped_warnings != self._skipped_told:
            warnings += self._skipped_warnings
        self._losses, self._refusals, self._skipped_told = [], {}, self._skipped_warnings
        return warnings

    async def _scan_changes(self, *, keep: bool, thorough: bool) -> set[str]:
        """Scans for changes, refetches left-out files that may now fit, and returns stored paths.

        Without `keep`, changes are only listed. An old relay misses writes through a mapping, so it
        must resend everything if the directory is small, a refetch is due, or `thorough` is set.
        """
        self.kernel.machine.unused = False
        changed: set[str] = set()
        await self._scan(changed, keep, [], everything=False)
        again = await self._worth_refetching(keep)
        if "exact_scans" not in self.kernel.capabilities:
            size = sum(entry.size for entry in self.manifest.values())
            small = size <= _SMALL_BYTES and len(self.manifest) <= _SMALL_ENTRIES
            if again or (size and (small or thorough)):
                await self._scan(changed, keep, again, everything=True)
        elif again:
            await self._scan(changed, keep, again, everything=False)
        return changed

    async def _worth_refetching(self, keep: bool) -> list[str]:
        """Returns the files that were left out, and for which there may be room now."""
        full = len(self.manifest) >= self._max_files
        waiting = {
            path: need
            for path, need in self._unstored.items()
            if need.quota < math.inf and (path in self.manifest or not full)
        }
        if not waiting:
            return []
        quota = max((await self._gauge.read()).size, 0) if keep else 0
        disk = max(free_disk(self._context), 0)
        return [path for path, need in waiting.items() if need.quota <= quota and need.disk <= disk]

    async def _scan(
        self, changed: set[str], keep: bool, again: list[str], *, everything: bool
    ) -> None:
        """Makes one scan, and adds the paths that it stores to `changed`."""
        files = self.kernel.files
        with contextlib.closing(Spool(self._context.jail.scratch_path())) as spool:
            scan = files.scan_all(spool.write) if everything else files.scan(spool.write, again)
            changes = await scan
            self._unstored |= dict.fromkeys(again, _SpaceNeeded(quota=math.inf))
            changed |= await self._apply_scan(changes, spool, keep=keep, everything=everything)

    async def _apply_scan(
        self, changes: ScanListing, spool: Spool, *, keep: bool, everything: bool
    ) -> set[str]:
        """Brings the manifest up to date with a scan, and returns the paths that were stored."""
        before, changed = self.manifest, set[str]()
        self.layering.note_scan(changes)
        self.is_full = changes.free_bytes is not None and changes.free_bytes < _FULL_BYTES
        received = self._locate_in_spool(changes.changed, 0)
        if everything:
            received = await asyncio.to_thread(self._differing, spool, received)
        removed = self._removed(changes, everything)
        if received or removed or changes.stale:
            enter = functools.partial(
                self._list_as_unstored, received, removed, changes.stale, changed
            )
            many = len(received) + len(removed) > _INLINE_ENTRIES
            received = await asyncio.to_thread(enter) if many else enter()
            touched = [*(before.keys() - self.manifest.keys()), *(c.path for c in changes.changed)]
            self.layering.note_changes(before, self.manifest, touched)
        self._skipped = changes.skipped
        self._skipped_warnings = notices.skipped(changes, self.kernel.capabilities, self._max_files)
        if received:
            sizes = {received_file.change.size for received_file in received}
            # A file may have been renamed or copied.
            alike = [before[path] for path in removed if path in before]
            alike += {e.size: e for e in before.values() if e.size in sizes}.values()
            changed |= await self._store(spool, received, alike, keep)
        changed |= self._copy_to_other_names(changes.changed)
        if keep and changes.databases:
            offset = sum(change.sent for change in changes.changed)
            databases = self._locate_in_spool(changes.databases, offset)
            changed |= await self._store_databases(spool, databases, before)
        return changed

    def _locate_in_spool(self, changes: list[ScannedEntry], offset: int) -> list[ReceivedFile]:
        received = []
        for change in changes:
            last = self.manifest.get(change.path)
            usable = last and last.type == "file" and last.stored
            received.append(ReceivedFile(change, offset, last if usable else None))
            offset += change.sent
        return received

    def _differing(self, spool: Spool, received: list[ReceivedFile]) -> list[ReceivedFile]:
        def differs(received_file: ReceivedFile) -> bool:
            change, entry = received_file.change, self.manifest.get(received_file.change.path)
            if entry is None or (entry.type, entry.target) != (change.type, change.target):
                return True
            if change.type != "file" or entry.left_out:
                return entry.left_out
            return not intake.is_as_stored(self._context.store.blobs, spool, received_file)

        return [received_file for received_file in received if differs(received_file)]

    def _removed(self, changes: ScanListing, everything: bool) -> list[str]:
        """Returns the paths that a scan shows to be removed.

        An old relay also reports as removed the files that newcomers have pushed out of its list.
        While that may be so, they count as stale, which keeps their last stored copy.
        """
        if "exact_scans" in self.kernel.capabilities:
            return changes.removed
        if self._skipped and not changes.skipped:
            self._unstored = dict.fromkeys(self._unstored, _SpaceNeeded())
        if everything and not changes.skipped:
            listed = {change.path for change in changes.changed}
            return [p for p, e in self.manifest.items() if p not in listed and not e.missing]
        crowded = len(self.manifest) + len(changes.changed) >= self._max_files
        if changes.skipped > self._skipped or (changes.skipped and crowded):
            changes.stale = changes.removed
            return []
        return changes.removed

    def _list_as_unstored(
        self,
        received: list[ReceivedFile],
        removed: list[str],
        stale: list[str],
        changed: set[str],
    ) -> list[ReceivedFile]:
        """Enters the changes in the manifest, with each file marked as left out until it is stored.

        It returns the files that can be stored from what was sent.
        """
        manifest, now, storable = dict(self.manifest), time.time(), []
        missing = {placeholder(e).target: e for e in manifest.values() if e.missing}
        if self.kernel.spec.machine:
            # The relay does not know what the layers have beneath a folder that is gone.
            gone = [*removed, *(r.change.path for r in received if r.change.type != "directory")]
            if folders := {p for p in gone if p in manifest and manifest[p].type == "directory"}:
                manifest = manifests.without_trees(manifest, folders)
                for path in self.manifest.keys() - manifest.keys():
                    self._unstored.pop(path, None)
        for path in removed:
            manifest.pop(path, None)
            self._unstored.pop(path, None)
        replaced = [*removed]
        text_room, crowded_out = MAX_TEXT_CHARS - manifests.text_chars(manifest), {}
        for path in stale:
            if path in manifest and not manifest[path].left_out:
                manifest[path] = manifest[path].model_copy(update={"newer": now})
                self._unstored[path] = _SpaceNeeded(quota=math.inf)
        for received_file in received:
            change, path = received_file.change, received_file.change.path
            entry = manifest.get(path)
            text = len(change.target or "") + (0 if entry else len(path))
            text_room -= text
            if entry is None and len(manifest) >= self._max_files:
                if len(self._unstored) < 2 * self._max_files and len(path) <= _MAX_WAITING_CHARS:
                    self._leave_out(change, _SpaceNeeded(), notices.too_many(self._max_files))
                else:
                    crowded_out[path] = notices.too_many(self._max_files)
            elif text and text_room < 0:
                crowded_out[path] = notices.TOO_MUCH_TEXT
            elif change.type == "link" and change.target in missing:
                # A placeholder, which may have moved.
                manifest[path] = missing[change.target].model_copy(update={"path": path})
                problem = self.writer.problems.get(missing[change.target].path, "it was moved")
                self.writer.problems[path] = problem
            elif not (change.size or change.same_as):
                manifest[path] = entry_of(change)
                if entry and entry.type != change.type:
                    replaced.append(path)
                changed.add(path)
                self._unstored.pop(path, None)
            else:
                last = as_stored(received_file.last) if received_file.last else entry_of(change)
                manifest[path] = last.model_copy(update={"newer": now})
                self._unstored[path] = _SpaceNeeded()
                # The relay leaves out what it sent before, which only helps if that was stored.
                whole = not change.unchanged or (entry and not (entry.left_out or entry.missing))
                if whole and not change.same_as:
                    storable.append(received_file)
        for path in replaced:
            self._image.hide(manifest, path)
        self.warn(notices.left_out(crowded_out))
        self._crowded_out |= bool(crowded_out)
        if manifest != self.manifest:
            self.manifest = manifest
        return storable

    def _copy_to_other_names(self, changes: list[ScannedEntry]) -> set[str]:
        """Gives the other names of a hard-linked file the entry of the one that was sent."""
        copies = {}
        for change in changes:
            path, first = change.path, self.manifest.get(change.same_as or "")
            if first and first.type == "file" and path in self.manifest:
                copies[path] = first.model_copy(update={"path": path, "database": None})
                self._unstored.pop(path, None)
                if need := self._unstored.get(first.path):
                    self._leave_out(change, need, self._refusals.get(first.path))
        if copies:
            self.manifest = self.manifest | copies
        return set(copies)

    async def _store_databases(
        self, spool: Spool, received: list[ReceivedFile], before: Manifest
    ) -> set[str]:
        """Stores each database with its log applied, and notes that in the entry of the log."""
        logs, bases = {}, {}
        for received_file in received:
            path, base = received_file.change.path, received_file.last
            log = self.manifest.get(path + SUFFIX)
            if base and base.digest and log and not (base.left_out or base.missing):
                logs[path], bases[path] = log, base.digest
        received = [
            received_file for received_file in received if received_file.change.path in logs
        ]
        alike = [entry for path in logs if (entry := lookup.readable(before, path))]
        taken = await self._pack(spool, received, alike, await self._gauge.read())
        updated = {}
        for path, merged in taken.stored.items():
            database = MergedDatabase(
                base=bases[path], pieces=merged.pieces, digest=merged.digest or ""
            )
            updated[path + SUFFIX] = logs[path].model_copy(update={"database": database})
        self.manifest = self.manifest | updated
        self.warn(notices.without_log(logs.keys() - taken.stored.keys()))
        return set(taken.stored)

    async def _pack(
        self, spool: Spool, received: list[ReceivedFile], alike: list[Entry], room: FreeSpace
    ) -> IntakeResult:
        taken = await asyncio.to_thread(intake.store, self._context, spool, received, alike, room)
        if taken.new_blobs:
            recorded = self._journal.record(
                lambda db: holdings.keep_files(db, self._session_id, taken.new_blobs)
            )
            self._gauge.take(sum(taken.new_blobs.values()), recorded)
        return taken

    async def _store(
        self, spool: Spool, received: list[ReceivedFile], alike: list[Entry], keep: bool
    ) -> set[str]:
        room = await self._gauge.read() if keep else _NO_ROOM
        taken = await self._pack(spool, received, alike, room)
        manifest = self.manifest | taken.stored
        for change in (received_file.change for received_file in received):
            if change.path in taken.stored:
                self._unstored.pop(change.path, None)
            elif change.path in taken.refused:
                size, refusal = taken.refused[change.path]
                # On its way, a file lies on the disk twice.
                need = (
                    _SpaceNeeded(disk=2 * size)
                    if isinstance(refusal, Unavailable)
                    else _SpaceNeeded(size)
                )
                self._leave_out(change, need, str(refusal) if keep else None)
                if not keep:
                    manifest[change.path] = entry_of(change, digest=taken.digests.get(change.path))
        self.manifest = manifest
        return set(taken.stored)

    def warn(self, warnings: list[str]) -> None:
        self._losses = [*dict.fromkeys([*self._losses, *warnings])][-_MAX_LOSSES:]

    def _leave_out(self, change: ScannedEntry, need: _SpaceNeeded, why: str | None) -> None:
        self._unstored[change.path] = need
        if why:
            self._refusals[change.path] = why

    def replace(self, manifest: Manifest) -> None:
        """Adopts the manifest that follows an upload or a delete, which the sandbox has too."""
        paths = manifests.unequal(self.manifest, manifest)
        self.layering.note_changes(self.manifest, manifest, paths)
        for path in list(self._unstored):
            if manifest.get(path) is not self.manifest.get(path):
                del self._unstored[path]
        self.manifest = manifest


def _visible_changes(before: Manifest, after: Manifest, paths: set[str]) -> list[Entry]:
    """Returns the entries at those paths, as a download reads them, that differ from before.

    A file that only gained or lost a hard link does not differ, nor does a folder whose time moved.
    """

    def shown(manifest: Manifest, path: str) -> Entry | None:
        found = lookup.readable(manifest, path)
        return found if found and found.type == "file" else manifest.get(path)

    def state(entry: Entry | None) -> str:
        return fingerprint(entry and entry.model_copy(update={"link_group": None}))

    stored = sorted(p for p in paths if p in after and not (after[p].left_out or is_system(p)))
    pairs = ((shown(before, path), shown(after, path)) for path in stored)
    return [new for old, new in pairs if new and (old is None or state(old) != state(new))]
