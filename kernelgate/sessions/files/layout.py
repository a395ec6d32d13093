"""Writes stored files into a kernel's directory."""

import contextlib
import errno
import itertools
import logging

from kernelgate.errors import UnreadableBlob
from kernelgate.kernels.files import KernelFiles
from kernelgate.kernels.link import GuestError
from kernelgate.store.entries import Entry, Manifest, as_stored
from kernelgate.store.store import Store

_NO_ROOM = "this session's disk has no room"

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
        for path, entry in sorted(present.items(), reverse=True):
            self.problems.pop(path, None)
            other = wanted.get(path)
            if entry != other and not (other and other.type == entry.type and other.stored):
                with contextlib.suppress(GuestError):
                    await self._files.remove(path)

        result: Manifest = {}
        files, folders = list[Entry](), list[Entry]()
        for path, entry in wanted.items():
            had = present.get(path)
            if had and had in (entry, as_stored(entry)) and not had.missing:
                result[path] = had
            elif entry.stored:
                (folders if entry.type == "directory" else files).append(entry)

        def growth(entry: Entry) -> int:
            return entry.data_size - (present[entry.path].data_size if entry.path in present else 0)

        first_names = linked_names(result) if files else {}
        # Files are overwritten in place, so that open ones stay open. Those that shrink go first.
        for entry in sorted(files, key=growth):
            path, group = entry.path, entry.link_group
            in_place = bool(group and path in present and present[path].link_group == group)
            result[path] = await self.put(entry, first_names.get(group), in_place=in_place)
            if group and not result[path].missing:
                first_names.setdefault(group, path)
        # A folder's time moves when something is made in it, so it is set last, from the inside.
        for entry in sorted(folders, key=lambda folder: folder.path, reverse=True):
            result[entry.path] = await self.put(entry)
        return result

    async def put(
        self, entry: Entry, same_as: str | None = None, *, in_place: bool = False
    ) -> Entry:
        """Writes the file or else its placeholder, and returns its entry, marked if it is missing.

        `same_as` is another name of the file, which the directory has already.
        """
        entry = as_stored(entry)
        try:
            if not (same_as and await self._link(entry.path, same_as)):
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
