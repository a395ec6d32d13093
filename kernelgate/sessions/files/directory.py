"""One kernel's working directory, and all that the host knows of it."""

import asyncio
import contextlib
import math
import time
import weakref
from typing import NamedTuple

from kernelgate.errors import SandboxError, TooLarge, Unavailable
from kernelgate.guest.scan import MAX_ENTRIES
from kernelgate.guest.write_ahead import SUFFIX
from kernelgate.kernels.files import Change, Changes
from kernelgate.kernels.kernel import Kernel
from kernelgate.sessions.context import Context
from kernelgate.sessions.files import intake, notices
from kernelgate.sessions.files.intake import Arrival, Intake, entry_of
from kernelgate.sessions.files.layout import Writer, linked_names, placeholder
from kernelgate.sessions.files.room import Room, RoomGauge, free_disk
from kernelgate.sessions.files.spool import Spool
from kernelgate.store import file_groups, holdings, lookup, manifests
from kernelgate.store.entries import Database, Entry, Manifest, as_stored, fingerprint
from kernelgate.store.journal import Journal

MAX_TEXT_CHARS = 1024 * MAX_ENTRIES
"""Bounds the memory that a manifest's paths and link targets take together."""

_MAX_WAITING_CHARS = 512
_MAX_LOSSES = 8
_SMALL_BYTES, _SMALL_ENTRIES = 4 << 20, 50
"""An old relay misses writes through a mapping, so it is made to send all its files: after each
cell if they are no more than this, and otherwise with each checkpoint.
"""
_NO_ROOM = Room(0, TooLarge("a replayed cell stores nothing"))


class FileChanges(NamedTuple):
    changed: list[Entry]
    removed: list[str]
    warnings: list[str]


class _Need(NamedTuple):
    """What must be free before a file that was left out is fetched again."""

    quota: float = 0
    disk: float = 0


class Directory:
    def __init__(
        self, context: Context, session_id: str, journal: Journal, gauge: RoomGauge, kernel: Kernel
    ) -> None:
        self.kernel = kernel
        self.writer = Writer(context.store, kernel.files, session_id)
        self.manifest: Manifest = {}
        """What the record should say. It is replaced, never changed in place."""
        self.asked_for: Manifest = self.manifest
        """What it was last turned into. The very same object as `manifest` until they differ."""
        self._context = context
        self._session_id = session_id
        self._journal = journal
        self._gauge = gauge
        self._waiting: dict[str, _Need] = {}
        self._losses: list[str] = []
        self._refusals: dict[str, str] = {}
        self._skipped = 0
        self._skipped_warnings: list[str] = []
        self._skipped_told: list[str] = []
        self.has_final_scan = False
        """Whether the kernel has exited, and `collect` has stored the files as it left them."""
        self._final_spool = Spool(context.jail.scratch_path())
        weakref.finalize(self, self._final_spool.close)
        kernel.files.expect_final_scan(self._final_spool.write)

    async def turn_into(self, wanted: Manifest) -> None:
        result = await self.writer.turn(self.manifest, wanted)
        self.asked_for = wanted
        self.manifest = wanted if result == wanted else result
        self._waiting = {path: _Need() for path, entry in result.items() if entry.left_out}
        self._refusals.clear()
        lost = [path for path, e in wanted.items() if e.left_out and path not in self._waiting]
        older = [path for path in lost if path in result]
        self._losses = notices.lost(older, [path for path in lost if path not in result])

    async def catch_up(self, record: Manifest) -> None:
        """Take the changes that other sessions made. Precondition: the record has its own."""
        paths = set(file_groups.changes(self.manifest, record))
        # A new hard link is made from a name that the file has already.
        if groups := {record[path].link_group for path in paths if path in record} - {None}:
            paths.update(path for path, entry in record.items() if entry.link_group in groups)
        present, wanted = ({p: m[p] for p in paths if p in m} for m in (self.manifest, record))
        written = await self.writer.turn(present, wanted)
        self.replace({p: e for p, e in self.manifest.items() if p not in paths} | written)

    async def mend(self) -> None:
        """Write the files that could not be written before, if they can be now."""
        for path in self._missing():
            group = self.manifest[path].link_group
            same_as = group and linked_names(self.manifest).get(group)
            if not (entry := await self.writer.retry(self.manifest[path], same_as)).missing:
                self.manifest = self.manifest | {path: entry}

    async def discard_changes(self) -> Manifest:
        """Note what a replayed cell changed, and store nothing."""
        await self._take_in(keep=False, thorough=False)
        return self.manifest

    async def collect(self, *, report: bool = True) -> FileChanges:
        """Store what the code changed. The session's manifest does not move."""
        before, changed = self.manifest, set[str]()
        warnings: list[str] = []
        with contextlib.suppress(SandboxError):
            changed = await self._take_in(keep=True, thorough=not report)
            if report:
                warnings = notices.missing(self._missing())
            await self.mend()
        if final := await self.kernel.files.take_final_scan():
            with contextlib.closing(self._final_spool) as spool:
                changed |= await self._enter(final, spool, keep=True, everything=False)
            self.has_final_scan = True
        if report:
            warnings += self._take_warnings()
        removed = [] if self.manifest is before else sorted(before.keys() - self.manifest.keys())
        return FileChanges(_visible_changes(before, self.manifest, changed), removed, warnings)

    def _missing(self) -> dict[str, str]:
        """Why each is missing. Forgets those that have been deleted or replaced since."""
        problems = self.writer.problems
        for path in list(problems):
            if not (path in self.manifest and self.manifest[path].missing):
                del problems[path]
        return dict(problems)

    def _take_warnings(self) -> list[str]:
        refusals = {path: why for path, why in self._refusals.items() if path in self._waiting}
        warnings = [*self._losses, *notices.left_out(refusals)]
        if self._skipped_warnings != self._skipped_told:
            warnings += self._skipped_warnings
        self._losses, self._refusals, self._skipped_told = [], {}, self._skipped_warnings
        return warnings

    async def _take_in(self, *, keep: bool, thorough: bool) -> set[str]:
        """One scan for what changed, and a second for the files that are needed whole.

        Gives the paths that were stored.
        """
        changed: set[str] = set()
        old_relay = await self._scan(changed, keep, [], everything=False)
        again = await self._ready(keep)
        if old_relay:
            size = sum(entry.size for entry in self.manifest.values())
            small = size <= _SMALL_BYTES and len(self.manifest) <= _SMALL_ENTRIES
            if again or (size and (small or thorough)):
                await self._scan(changed, keep, again, everything=True)
        elif again:
            await self._scan(changed, keep, again, everything=False)
        return changed

    async def _ready(self, keep: bool) -> list[str]:
        """The files that were left out, and for which there may be room now."""
        full = len(self.manifest) >= MAX_ENTRIES
        waiting = {
            path: need
            for path, need in self._waiting.items()
            if need.quota < math.inf and (path in self.manifest or not full)
        }
        if not waiting:
            return []
        quota = max((await self._gauge.read()).size, 0) if keep else 0
        disk = max(free_disk(self._context), 0)
        return [path for path, need in waiting.items() if need.quota <= quota and need.disk <= disk]

    async def _scan(
        self, changed: set[str], keep: bool, again: list[str], *, everything: bool
    ) -> bool:
        """Adds what it stores to `changed`. Gives whether the relay is an old one."""
        files = self.kernel.files
        with contextlib.closing(Spool(self._context.jail.scratch_path())) as spool:
            scan = files.scan_all(spool.write) if everything else files.scan(spool.write, again)
            changes = await scan
            self._waiting |= dict.fromkeys(again, _Need(quota=math.inf))
            changed |= await self._enter(changes, spool, keep=keep, everything=everything)
        return changes.reasons is None

    async def _enter(
        self, changes: Changes, spool: Spool, *, keep: bool, everything: bool
    ) -> set[str]:
        """Bring the manifest up to date with a scan. Gives the paths that were stored."""
        before, changed = self.manifest, set[str]()
        arrivals = self._arrivals(changes.changed, 0)
        if everything:
            arrivals = await asyncio.to_thread(self._differing, spool, arrivals)
        removed = self._removed(changes, everything)
        if arrivals or removed or changes.stale:
            arrivals = self._note(arrivals, removed, changes.stale, changed)
        self._skipped, self._skipped_warnings = changes.skipped, notices.skipped(changes)
        if arrivals:
            sizes = {arrival.change.size for arrival in arrivals}
            # A file may have been renamed or copied.
            alike = [before[path] for path in removed if path in before]
            alike += {e.size: e for e in before.values() if e.size in sizes}.values()
            changed |= await self._store(spool, arrivals, alike, keep)
        changed |= self._copy_to_other_names(changes.changed)
        if keep and changes.databases:
            offset = sum(change.sent for change in changes.changed)
            databases = self._arrivals(changes.databases, offset)
            changed |= await self._store_databases(spool, databases, before)
        return changed

    def _arrivals(self, changes: list[Change], offset: int) -> list[Arrival]:
        arrivals = []
        for change in changes:
            last = self.manifest.get(change.path)
            usable = last and last.type == "file" and last.stored
            arrivals.append(Arrival(change, offset, last if usable else None))
            offset += change.sent
        return arrivals

    def _differing(self, spool: Spool, arrivals: list[Arrival]) -> list[Arrival]:
        def differs(arrival: Arrival) -> bool:
            change, entry = arrival.change, self.manifest.get(arrival.change.path)
            if entry is None or (entry.type, entry.target) != (change.type, change.target):
                return True
            if change.type != "file" or entry.left_out:
                return entry.left_out
            return not intake.is_as_stored(self._context.store.blobs, spool, arrival)

        return [arrival for arrival in arrivals if differs(arrival)]

    def _removed(self, changes: Changes, everything: bool) -> list[str]:
        """An old relay also reports as removed the files that newcomers have pushed out of its
        list. While that may be so, they count as stale, which keeps their last stored copy.
        """
        if changes.reasons is not None:
            return changes.removed
        if self._skipped and not changes.skipped:
            self._waiting = dict.fromkeys(self._waiting, _Need())
        if everything and not changes.skipped:
            listed = {change.path for change in changes.changed}
            return [p for p, e in self.manifest.items() if p not in listed and not e.missing]
        crowded = len(self.manifest) + len(changes.changed) >= MAX_ENTRIES
        if changes.skipped > self._skipped or (changes.skipped and crowded):
            changes.stale = changes.removed
            return []
        return changes.removed

    def _note(
        self,
        arrivals: list[Arrival],
        removed: list[str],
        stale: list[str],
        changed: set[str],
    ) -> list[Arrival]:
        """Enter the changes in the manifest, with each file as left out until it is stored.

        Gives the files that can be stored from what was sent.
        """
        manifest, now, storable = dict(self.manifest), time.time(), []
        missing = {placeholder(e).target: e for e in manifest.values() if e.missing}
        for path in removed:
            manifest.pop(path, None)
            self._waiting.pop(path, None)
        text_room, crowded_out = MAX_TEXT_CHARS - manifests.text_chars(manifest), {}
        for path in stale:
            if path in manifest and not manifest[path].left_out:
                manifest[path] = manifest[path].model_copy(update={"newer": now})
                self._waiting[path] = _Need(quota=math.inf)
        for arrival in arrivals:
            change, path = arrival.change, arrival.change.path
            entry = manifest.get(path)
            text = len(change.target or "") + (0 if entry else len(path))
            text_room -= text
            if entry is None and len(manifest) >= MAX_ENTRIES:
                if len(self._waiting) < 2 * MAX_ENTRIES and len(path) <= _MAX_WAITING_CHARS:
                    self._leave_out(change, _Need(), notices.REASONS["count"])
                else:
                    crowded_out[path] = notices.REASONS["count"]
            elif text and text_room < 0:
                crowded_out[path] = notices.TOO_MUCH_TEXT
            elif change.type == "link" and change.target in missing:
                # A placeholder, which may have moved.
                manifest[path] = missing[change.target].model_copy(update={"path": path})
                problem = self.writer.problems.get(missing[change.target].path, "it was moved")
                self.writer.problems[path] = problem
            elif not (change.size or change.same_as):
                manifest[path] = entry_of(change)
                changed.add(path)
                self._waiting.pop(path, None)
            else:
                last = as_stored(arrival.last) if arrival.last else entry_of(change)
                manifest[path] = last.model_copy(update={"newer": now})
                self._waiting[path] = _Need()
                # The relay leaves out what it sent before, which only helps if that was stored.
                whole = not change.unchanged or (entry and not (entry.left_out or entry.missing))
                if whole and not change.same_as:
                    storable.append(arrival)
        self._lose(notices.left_out(crowded_out))
        if manifest != self.manifest:
            self.manifest = manifest
        return storable

    def _copy_to_other_names(self, changes: list[Change]) -> set[str]:
        """A hard-linked file is sent under one name. Its others are stored or left out with it."""
        copies = {}
        for change in changes:
            path, first = change.path, self.manifest.get(change.same_as or "")
            if first and first.type == "file" and path in self.manifest:
                copies[path] = first.model_copy(update={"path": path, "database": None})
                self._waiting.pop(path, None)
                if need := self._waiting.get(first.path):
                    self._leave_out(change, need, self._refusals.get(first.path))
        if copies:
            self.manifest = self.manifest | copies
        return set(copies)

    async def _store_databases(
        self, spool: Spool, arrivals: list[Arrival], before: Manifest
    ) -> set[str]:
        """Store each database with its log applied, and note that in the entry of the log."""
        logs, bases = {}, {}
        for arrival in arrivals:
            path, base = arrival.change.path, arrival.last
            log = self.manifest.get(path + SUFFIX)
            if base and base.digest and log and not (base.left_out or base.missing):
                logs[path], bases[path] = log, base.digest
        arrivals = [arrival for arrival in arrivals if arrival.change.path in logs]
        alike = [entry for path in logs if (entry := lookup.readable(before, path))]
        taken = await self._pack(spool, arrivals, alike, await self._gauge.read())
        updated = {}
        for path, merged in taken.stored.items():
            database = Database(base=bases[path], pieces=merged.pieces, digest=merged.digest or "")
            updated[path + SUFFIX] = logs[path].model_copy(update={"database": database})
        self.manifest = self.manifest | updated
        self._lose(notices.without_log(logs.keys() - taken.stored.keys()))
        return set(taken.stored)

    async def _pack(
        self, spool: Spool, arrivals: list[Arrival], alike: list[Entry], room: Room
    ) -> Intake:
        taken = await asyncio.to_thread(intake.store, self._context, spool, arrivals, alike, room)
        if taken.new_blobs:
            recorded = self._journal.record(
                lambda db: holdings.keep_files(db, self._session_id, taken.new_blobs)
            )
            self._gauge.take(sum(taken.new_blobs.values()), recorded)
        return taken

    async def _store(
        self, spool: Spool, arrivals: list[Arrival], alike: list[Entry], keep: bool
    ) -> set[str]:
        room = await self._gauge.read() if keep else _NO_ROOM
        taken = await self._pack(spool, arrivals, alike, room)
        manifest = self.manifest | taken.stored
        for change in (arrival.change for arrival in arrivals):
            if change.path in taken.stored:
                self._waiting.pop(change.path, None)
            elif change.path in taken.refused:
                size, refusal = taken.refused[change.path]
                # On its way, a file lies on the disk twice.
                need = _Need(disk=2 * size) if isinstance(refusal, Unavailable) else _Need(size)
                self._leave_out(change, need, str(refusal) if keep else None)
                if not keep:
                    manifest[change.path] = entry_of(change, digest=taken.digests.get(change.path))
        self.manifest = manifest
        return set(taken.stored)

    def _lose(self, warnings: list[str]) -> None:
        self._losses = [*dict.fromkeys([*self._losses, *warnings])][-_MAX_LOSSES:]

    def _leave_out(self, change: Change, need: _Need, why: str | None) -> None:
        self._waiting[change.path] = need
        if why:
            self._refusals[change.path] = why

    def replace(self, manifest: Manifest) -> None:
        """After an upload or a delete, which the sandbox has too."""
        for path in list(self._waiting):
            if manifest.get(path) is not self.manifest.get(path):
                del self._waiting[path]
        self.manifest = manifest


def _visible_changes(before: Manifest, after: Manifest, paths: set[str]) -> list[Entry]:
    """The entries at those paths as a download gives them, if that differs from before.

    It does not for a file that only gained or lost a hard link, or a folder whose time moved.
    """

    def shown(manifest: Manifest, path: str) -> Entry | None:
        found = lookup.readable(manifest, path)
        return found if found and found.type == "file" else manifest.get(path)

    def state(entry: Entry | None) -> str:
        return fingerprint(entry and entry.model_copy(update={"link_group": None}))

    stored = sorted(path for path in paths if path in after and not after[path].left_out)
    pairs = ((shown(before, path), shown(after, path)) for path in stored)
    return [new for old, new in pairs if new and (old is None or state(old) != state(new))]
