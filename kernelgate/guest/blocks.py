"""Sends only the parts of a file that the host lacks, leaving out holes and unchanged blocks."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from kernelgate.guest.frames import CHUNK
from kernelgate.guest.write_ahead import WriteAheadLog

BLOCK = 64 << 10
"""The unit in which a file is compared with its last copy. It divides `CHUNK`."""

BlockHashes = list[int | None]
"""A hash for each block of a file, or None for a hole."""
ByteRanges = list[list[int]]
"""The start and end offset of each range, in ascending order."""

_ZEROS = bytes(CHUNK)


def hash_blocks(data: bytes) -> list[int]:
    """Hashes each block with Python's `hash`: keyed SipHash, faster than anything in hashlib."""
    return [hash(data[start : start + BLOCK]) for start in range(0, len(data), BLOCK)]


def find_holes(descriptor: int, size: int) -> ByteRanges:
    """Returns the ranges of blocks that hold only zeros.

    gVisor has no `SEEK_HOLE`, so the file has to be read, but reading a hole is quick.
    """
    holes: ByteRanges = []
    for offset in range(0, size, CHUNK):
        data = os.pread(descriptor, min(CHUNK, size - offset), offset)
        step = CHUNK if data == _ZEROS else BLOCK
        for start in range(0, len(data), step):
            if _ZEROS.startswith(block := data[start : start + step]):
                _extend(holes, offset + start, offset + start + len(block))
    return holes


def _extend(ranges: ByteRanges, start: int, end: int) -> None:
    if ranges and ranges[-1][1] == start:
        ranges[-1][1] = end
    elif start < end:
        ranges.append([start, end])


class BlockSender:
    """Concatenates the bytes of many files, and passes them to `send` about a `CHUNK` at a time."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._pending = bytearray()

    def send_file(
        self, descriptor: int, size: int, holes: ByteRanges, before: BlockHashes
    ) -> tuple[dict[str, Any], BlockHashes]:
        """Sends the blocks whose hashes differ from those in `before`.

        Returns the fields that tell the host how to put the file together, and the new hashes. If a
        running program truncates the file meanwhile, the reported size is where reading stopped.
        """
        hashes: BlockHashes = []
        unchanged: ByteRanges = []
        done = 0
        with contextlib.suppress(OSError):
            for start, end in (*holes, (size, size)):
                while data := os.pread(descriptor, min(CHUNK, start - done), done):
                    for number, block in enumerate(hash_blocks(data)):
                        piece = memoryview(data)[number * BLOCK : (number + 1) * BLOCK]
                        if before[len(hashes) : len(hashes) + 1] == [block]:
                            _extend(unchanged, done, done + len(piece))
                        else:
                            self._add(piece)
                        hashes.append(block)
                        done += len(piece)
                    if len(data) % BLOCK:
                        break
                if done < start:
                    break
                hashes += [None] * len(range(start, end, BLOCK))
                done = end
        reached = [hole for hole in holes if hole[1] <= done]
        return {"size": done, "unchanged": unchanged, "holes": reached}, hashes

    def send_log(self, log: WriteAheadLog, stored_size: int) -> dict[str, Any]:
        """Sends the committed pages of an SQLite log, as a change to the database file.

        Returns the same fields as `send_file`. `stored_size` is the size of the host's copy.
        """
        unchanged: ByteRanges = []
        holes: ByteRanges = []
        done = 0
        for offset in (*sorted(log.pages), log.database_size):
            _extend(unchanged, done, min(offset, stored_size))
            _extend(holes, max(done, stored_size), offset)
            if offset in log.pages:
                self._add(log.page(offset))
                done = offset + log.page_size
        return {"size": log.database_size, "unchanged": unchanged, "holes": holes}

    def flush(self) -> None:
        if self._pending:
            self._send(bytes(self._pending))
            self._pending.clear()

    def _add(self, data: bytes | memoryview) -> None:
        self._pending += data
        if len(self._pending) >= CHUNK:
            self.flush()
