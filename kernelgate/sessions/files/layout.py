"""Writes stored files into a kernel's directory."""

import contextlib
import errno
import logging

from kernelgate.errors import UnreadableBlob
from kernelgate.kernels.files import KernelFiles
from kernelgate.kernels.link import GuestError
from kernelgate.store.manifests import Description, Entry, Manifest, as_stored
from kernelgate.store.store import Store

_NO_ROOM = "this session's disk has no room"

log = logging.getLogger(__name__)


def placeholder(entry: Entry) -> Description:
    """A link to nowhere stands in for a file that could not be written.

    Code can then neither read a part of the file, nor append to nothing and so replace it.
    """
    content = "-".join(f"{piece.blob}-{piece.offset}" for piece in entry.pieces[:1])
    target = f"/unavailable/{entry.digest or content}"
    return Description(path=entry.path, type="link", modified=entry.modified, target=target)


class Writer:
    def __init__(self, store: Store, files: KernelFiles, session_id: str) -> None:
        self.problems: dict[str, str] = {}
        """Why each missing file is missing."""
        self._store = store
        self._files = files
        self._session_id = session_id

    async def turn(self, present: Manifest, wanted: Manifest) -> Manifest:
        """Gives what the directory has afterwards.

        What was never stored stays only where both manifests speak of the same unstored copy.
        """
        for path, entry in sorted(present.items(), reverse=True):
            self.problems.pop(path, None)
            other = wanted.get(path)
            if entry != other and not (other and other.type == entry.type and other.stored):
                with contextlib.suppress(GuestError):
                    await self._files.remove(path)

        def growth(path: str) -> int:
            return wanted[path].size - (present[path].size if path in present else 0)

        result = {}
        # Files are overwritten in place, so that open ones stay open. Those that shrink go first.
        for path in sorted(wanted, key=growth):
            entry, had = wanted[path], present.get(path)
            if had and had in (entry, as_stored(entry)) and not had.missing:
                result[path] = had
            elif entry.stored:
                result[path] = await self.put(entry)
        return result

    async def put(self, entry: Entry) -> Entry:
        """Write the file or else its placeholder. The entry that it gives says which."""
        entry = as_stored(entry)
        try:
            await self.write(entry)
        except (GuestError, UnreadableBlob) as error:
            self._note(entry, error)
            if self.problems[entry.path] != _NO_ROOM:
                log.error("session %s: a file was not put back: %s", self._session_id, error)
            with contextlib.suppress(GuestError):
                await self._files.write(placeholder(entry), 0, b"")
            return entry.model_copy(update={"missing": True})
        self.problems.pop(entry.path, None)
        return entry

    async def retry(self, entry: Entry) -> Entry:
        """Like `put`, but the placeholder stays until the whole file is known to be readable."""
        try:
            if self.problems.get(entry.path) != _NO_ROOM:
                await self._store.check(entry.pieces)
        except UnreadableBlob as error:
            self._note(entry, error)
            return entry
        return await self.put(entry)

    async def write(self, entry: Entry) -> None:
        offset = 0
        if not entry.size:
            await self._files.write(entry, 0, b"")
        async for data in self._store.read(entry.pieces):
            await self._files.write(entry, offset, data)
            offset += len(data)

    def _note(self, entry: Entry, error: GuestError | UnreadableBlob) -> None:
        self.problems[entry.path] = (
            f"the stored copy {error.problem}"
            if isinstance(error, UnreadableBlob)
            else _NO_ROOM
            if error.errno in (errno.EFBIG, errno.ENOSPC)
            else f"writing failed ({error})"
        )
