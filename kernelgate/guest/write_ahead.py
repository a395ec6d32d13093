"""Reads an SQLite database together with its write-ahead log, without changing either.

In WAL mode, committed rows stay in `NAME-wal` until the last connection closes, so a copy of the
database file alone lacks them. The format is described at https://sqlite.org/fileformat2.html.
"""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from kernelgate.guest.permissions import open_for_reading

SUFFIX = "-wal"

_HEADER = struct.Struct(">I4xI4x8s8x")
_FRAME = struct.Struct(">II8s8x")
_MAGIC = (0x377F0682, 0x377F0683)
_PAGE_SIZES = [1 << power for power in range(9, 17)]


class WriteAheadLog(NamedTuple):
    """An open write-ahead log, and the index of its committed pages."""

    descriptor: int
    page_size: int
    database_size: int
    """The database's size in bytes after the last commit."""
    pages: dict[int, int]
    """Maps a page's offset in the database to the offset of its last committed copy in the log."""

    def page(self, offset: int) -> bytes:
        """Returns the page at that database offset, padded with zeros if the log has shrunk."""
        data = os.pread(self.descriptor, self.page_size, self.pages[offset])
        return data.ljust(self.page_size, b"\0")

    def apply(self, data: bytes, offset: int, size: int) -> bytes:
        """Applies the log to `data`, the result of reading `size` bytes at `offset` of the
        database.

        Precondition: `offset` and `size` are multiples of the page size.
        """
        size = max(min(size, self.database_size - offset), 0)
        merged = bytearray(data[:size].ljust(size, b"\0"))
        for start in range(0, size, self.page_size):
            if offset + start in self.pages:
                merged[start : start + self.page_size] = self.page(offset + start)
        return bytes(merged)


@contextlib.contextmanager
def open_log(database: str) -> Iterator[WriteAheadLog | None]:
    """Yields the database's log, or None unless it has a log with at least one commit."""
    log = None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, struct.error):
            status = os.lstat(database + SUFFIX)
            if stat.S_ISREG(status.st_mode):
                descriptor = open_for_reading(database + SUFFIX, status)
                stack.callback(os.close, descriptor)
                log = _parse(descriptor, status.st_size)
        yield log


def _parse(descriptor: int, size: int) -> WriteAheadLog | None:
    magic, page_size, salt = _HEADER.unpack(os.pread(descriptor, _HEADER.size, 0))
    if magic not in _MAGIC or page_size not in _PAGE_SIZES:
        return None
    committed: dict[int, int] = {}
    pending: dict[int, int] = {}
    database_size, frame_size = 0, _FRAME.size + page_size
    for start in range(_HEADER.size, size - frame_size + 1, frame_size):
        number, page_count, frame_salt = _FRAME.unpack(os.pread(descriptor, _FRAME.size, start))
        # SQLite reuses a log from its start under a new salt, and leaves the older frames in it.
        if frame_salt != salt or not number:
            break
        pending[(number - 1) * page_size] = start + _FRAME.size
        if page_count:
            committed |= pending
            pending, database_size = {}, page_count * page_size
    pages = {offset: place for offset, place in committed.items() if offset < database_size}
    return WriteAheadLog(descriptor, page_size, database_size, pages) if pages else None
