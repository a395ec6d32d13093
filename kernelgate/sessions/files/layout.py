"""Writes stored files into a kernel's directory."""

import asyncio
import contextlib
import errno
import itertools
import logging
from collections.abc import Iterator

from kernelgate.errors import UnreadableBlob
from kernelgate.guest.frames import CHUNK
from kernelgate.kernels.files import KernelFiles
from kernelgate.kernels.link import GuestError
from kernelgate.store import contents, manifests
from kernelgate.store.entries import Entry, Manifest, as_stored
from kernelgate.store.store import Store

_NO_ROOM = "this session's disk has no room"
_BATCH_ENTRIES = 250

log = logging.getLogger(__name__)


def placeholder(entry: Entry) -> Entry:
    """Returns the dangling link that stands in for a file that could not be written.

    Code can then neither read a part of the file, nor append to nothing and so replace it.
    """
    content = "-".join(f"{piece.blob}-{piece.offset}" for piece in entry.pieces[:1])
    target = f"/unavailable/{entry.digest or content}"
    return Entry(path=entry.path, type="link", modified_ns=entry.modified_ns, target=target)


def linked_names(manifest: Manifest) -> dict[str | None, str]:
    """Returns, for each group of hard links, one name that the directory has."""
    return {e.link_group: path for path, e in manifest.items() if e.link_group and not e.missing}


def _batches(entries: list[Entry], can_batch: bool) -> Iterator[list[Entry]]:
    """Groups the entries in order. One that is large, sparse or a whiteout goes alone."""
    batch, size = list[Entry](), 0
    for entry in entries:
        alone = not can_batch or entry.type == "whiteout" or entry.data_size != entry.size
        if batch and (alone or size + entry.size > CHUNK or len(batch) == _BATCH_ENTRIES):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += CHUNK + 1 if alone else entry.size
    if batch:
        yield batch


class FileWriter:
    """Writes stored files into one sandbox, and remembers why any could not be written."""

    def __init__(self, store: Store, files: KernelFiles, session_id: str) -> None:
        self.problems: dict[str, str] = {}
        """Why each missing file is missing."""
        self._store = store
        self._files = files
        self._session_id = session_id

    async def sync(self, present: Manifest, wanted: Manifest) -> Manifest:
        """Changes the directory from `present` to `wanted`, and returns what it has afterwards.

        A file that was never stored stays only if both manifests have the same unstored copy.
        """
        paths = {*manifests.unequal(present, wanted), *(p for p, e in wanted.items() if e.missing)}
        await self._remove_all(present, wanted, paths)
        result, files, folders = dict(wanted), list[Entry](), dict[str, Entry]()
        for path in paths & wanted.keys():
            entry, had = result.pop(path), present.get(path)
            if had and had in (entry, as_stored(entry)) and not had.missing:
                result[path] = had
            elif entry.type == "directory":
                folders[path] = entry
            elif entry.stored:
                files.append(entry)
        for parent in {path.rpartition("/")[0] for path in paths} & wanted.keys():
            if wanted[parent].type == "directory":
                folders[parent] = wanted[parent]

        def growth(entry: Entry) -> int:
            return entry.data_size - (present[entry.path].data_size if entry.path in present else 0)

        # Files are overwritten in place, so that open ones stay open. Those that shrink go first.
        files.sort(key=lambda entry: (min(growth(entry), 0), entry.pieces))
        linked = [entry for entry in files if entry.link_group]
        first_names = linked_names(result) if linked else {}
        for is_linked, entries in itertools.groupby(files, lambda entry: bool(entry.link_group)):
            if not is_linked:
                result |= await self._put_all(list(entries))
            for entry in entries if is_linked else ():
                path, group = entry.path, entry.link_group
                in_place = path in present and present[path].link_group == group
                result[path] = await self.put(entry, first_names.get(group), in_place=in_place)
                if not result[path].missing:
                    first_names.setdefault(group, path)
        # A folder's time moves when something is made in it, so it is set last, from the inside.
        return result | await self._put_all([folders[p] for p in sorted(folders, reverse=True)])

    async def _remove_all(self, present: Manifest, wanted: Manifest, paths: set[str]) -> None:
        """Removes those of the paths that cannot be overwritten with what is wanted there."""
        doomed = set()
        for path in paths & present.keys():
            self.problems.pop(path, None)
            entry, other = present[path], wanted.get(path)
            if entry != other and not (other and other.type == entry.type and other.stored):
                doomed.add(path)
        for path in sorted(doomed, reverse=True):
            if path.rpartition("/")[0] not in doomed:
                with contextlib.suppress(GuestError):
                    await self._files.remove(path)

    async def _put_all(self, entries: list[Entry]) -> Manifest:
        """Writes the entries as `put` does, with many small ones in each request."""
        result: Manifest = {}
        reader = contents.ReadAhead(self._store.blobs)

        def read(batch: list[Entry]) -> bytes:
            pieces = (piece for entry in batch for piece in entry.pieces)
            return b"".join(data for piece in pieces for data in contents.read(reader, piece))

        for batch in _batches(entries, "write_all" in self._files.capabilities):
            errnos = [errno.EAGAIN] * len(batch)
            if len(batch) > 1:
                with contextlib.suppress(UnreadableBlob):
                    errnos = await self._files.write_all(
                        batch, await asyncio.to_thread(read, batch)
                    )
            for entry, failed in zip(batch, errnos, strict=True):
                self.problems.pop(entry.path, None)
                result[entry.path] = await self.put(entry) if failed else as_stored(entry)
        return result

    async def put(
        self, entry: Entry, same_as: str | None = None, *, in_place: bool = False
    ) -> Entry:
        """Writes the file or else its placeholder, and returns its entry, marked if it is missing.

        `same_as` is another name of the file, which the directory has already.
        """
        entry = as_stored(entry)
        try:
            if entry.type == "whiteout":
                await self._files.remove(entry.path)
            elif not (same_as and await self._link(entry.path, same_as)):
                await self.write(entry, in_place=in_place)
        except (GuestError, UnreadableBlob) as error:
            self._record_problem(entry, error)
            if self.problems[entry.path] != _NO_ROOM:
                log.error("session %s: a file was not put back: %s", self._session_id, error)
            with contextlib.suppress(GuestError):
                await self._files.write(placeholder(entry), 0, b"")
            return entry.model_copy(update={"missing": True})
        self.problems.pop(entry.path, None)
        return entry

    async def retry(self, entry: Entry, same_as: str | None) -> Entry:
        """Writes as `put` does, but keeps the placeholder until the whole file is known to be
        readable.
        """
        try:
            if self.problems.get(entry.path) != _NO_ROOM:
                await self._store.check(entry.pieces)
        except UnreadableBlob as error:
            self._record_problem(entry, error)
            return entry
        return await self.put(entry, same_as)

    async def write(self, entry: Entry, *, in_place: bool = False) -> None:
        """Writes the file, leaving its holes unwritten if the relay can. Raises if that fails."""
        skip_holes = entry.data_size < entry.size and "file_kinds" in self._files.capabilities
        if not entry.size or (skip_holes and entry.pieces[0].is_hole):
            await self._files.write(entry, 0, b"", in_place=in_place)
        offset = 0
        for skipped, pieces in itertools.groupby(entry.pieces, lambda p: skip_holes and p.is_hole):
            if skipped:
                offset += sum(piece.size for piece in pieces)
                if offset == entry.size:
                    await self._files.write(entry, offset, b"")
                continue
            async for data in self._store.read(list(pieces)):
                await self._files.write(entry, offset, data, in_place=in_place)
                offset += len(data)

    async def update_other_names(self, entry: Entry, manifest: Manifest) -> None:
        """Links the file's other names again after a write in place, so the relay sees no
        change.
        """
        for other in manifest.values() if entry.link_group else ():
            is_twin = other.link_group == entry.link_group and other.path != entry.path
            if is_twin and not other.missing:
                await self.put(other, entry.path)

    async def _link(self, path: str, same_as: str) -> bool:
        """Makes a hard link. Returns False if the relay is too old, or the file has been
        removed.
        """
        try:
            await self._files.link(path, same_as)
        except GuestError:
            return False
        return True

    def _record_problem(self, entry: Entry, error: GuestError | UnreadableBlob) -> None:
        self.problems[entry.path] = (
            f"the stored copy {error.problem}"
            if isinstance(error, UnreadableBlob)
            else _NO_ROOM
            if error.errno in (errno.EFBIG, errno.ENOSPC)
            else f"writing failed ({error})"
        )
