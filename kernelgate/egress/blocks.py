"""Holds a large page in memory as compressed blocks, which are read back one at a time."""

from collections.abc import Iterator

import zstandard

BLOCK_BYTES = 64 << 10


class CompressedBlocks:
    """An append-only, compressed buffer of at most `max_bytes`.

    A piece that is added is never split, so a search for one need not look across blocks.
    """

    def __init__(self, max_bytes: int) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._compressed: list[bytes] = []
        self._tail = bytearray()

    @property
    def memory_bytes(self) -> int:
        return sum(map(len, self._compressed)) + len(self._tail)

    def add(self, piece: bytes) -> None:
        """Appends a piece, or raises `OverflowError` if the total is then over the bound."""
        self.size += len(piece)
        if self.size > self._max_bytes:
            raise OverflowError
        self._tail += piece
        if len(self._tail) >= BLOCK_BYTES:
            # The copy frees the room that the library allocated for the worst case.
            self._compressed.append(bytes(memoryview(zstandard.compress(self._tail, 1))))
            self._tail.clear()

    def __iter__(self) -> Iterator[bytes]:
        yield from map(zstandard.decompress, self._compressed)
        yield bytes(self._tail)
