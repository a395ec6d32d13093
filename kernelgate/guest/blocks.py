"""Sends the parts of a file that the host lacks: neither its holes, nor what it had before."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from kernelgate.guest.frames import CHUNK
from kernelgate.guest.write_ahead import Log

BLOCK = 64 << 10
"""The unit in which a file is compared with its last copy. It divides `CHUNK`."""

Hashes = list[int | None]
"""A hash for each block of a file, or None for a hole."""
Stretches = list[list[int]]
"""The start and end of each, in order."""

_ZEROS = bytes(CHUNK)


def hash_blocks(data: bytes) -> list[int]:
    """Python's own hash is SipHash under this process's key, and faster than any in hashlib."""
    return [hash(data[start : start + BLOCK]) for start in range(0, len(data), BLOCK)]


def find_holes(descriptor: int, size: int) -> Stretches:
    """The blocks that hold only zeros. gVisor has no `SEEK_HOLE`, but it reads holes quickly."""
    holes: Stretches = []
    for offset in range(0, size, CHUNK):
        data = os.pread(descriptor, min(CHUNK, size - offset), offset)
        step = CHUNK if data == _ZEROS else BLOCK
        for start in range(0, len(data), step):
            if _ZEROS.startswith(block := data[start : start + step]):
                _extend(holes, offset + start, offset + start + len(block))
    return holes


def _extend(stretches: Stretches, start: int, end: int) -> None:
    if stretches and stretches[-1][1] == start:
        stretches[-1][1] = end
    elif start < end:
        stretches.append([start, end])


class Sender:
    """Passes the bytes of many files to `send`, end to end, about a `CHUNK` at a time."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._pending = bytearray()

    def send_file(
        self, descriptor: int, size: int, holes: Stretches, before: Hashes
    ) -> tuple[dict[str, Any], Hashes]:
        """Send the blocks whose hashes differ from `before`.

        Gives the fields that tell the host how to put the file together, and the new hashes. A
        file that a running program cuts short ends where the reading did.
        """
        hashes: Hashes = []
        unchanged: Stretches = []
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

    def send_log(self, log: Log, stored_size: int) -> dict[str, Any]:
        """Describe a database with its log applied, as a change to the file that the host has."""
        unchanged: Stretches = []
        holes: Stretches = []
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
