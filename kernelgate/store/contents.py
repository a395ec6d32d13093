"""How a file's bytes are laid out in blobs, and how they are read back. Every call here blocks.

A pack is one blob: chunks end to end, then a table with a row for each chunk's size and XXH3
digest. A file is a list of pieces. A piece is a sequence of adjacent chunks in one pack, and
carries the digest of their rows. So a file that shares most of its chunks with its last copy takes
only a few pieces to describe, and every byte that is read can be checked.
"""

import functools
import logging
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from xxhash import xxh3_64_hexdigest, xxh3_128, xxh3_128_digest

from kernelgate.errors import UnreadableBlob
from kernelgate.guest.frames import CHUNK
from kernelgate.store.blobs import Blobs, matches_name

ROW = struct.Struct(">I16s")
MISSING = "is missing"
UNREACHABLE = "cannot be read at the moment"
_COPY_BYTES = 8 << 20
_NO_BLOB = "hole"
_ZEROS = bytes(CHUNK)

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    """A part of a file that lies in one stretch of a blob, or a hole."""

    blob: str
    offset: int
    size: int
    table: int = 0
    """The offset in the blob of the first chunk's row."""
    rows: int = 0
    """The number of chunks. It is 0 for an old piece without any, where only size is checked."""
    digest: str = ""

    @classmethod
    def hole(cls, size: int) -> "Piece":
        """Returns a stretch of a sparse file that reads as zeros, and is in no blob."""
        return cls(_NO_BLOB, 0, size)

    @property
    def is_hole(self) -> bool:
        return self.blob == _NO_BLOB


class StoredChunk(NamedTuple):
    """The place of one chunk in a pack, and its digest."""

    blob: str
    offset: int
    size: int
    row: int
    """The offset in the blob of the chunk's row."""
    digest: bytes


class BlobReader(Protocol):
    """The part of `Blobs` that reading a file needs."""

    def get(self, name: str, offset: int, size: int, /) -> bytes: ...


class ReadAhead:
    """Reads blobs in large blocks, for a caller who reads many small files in their stored order.

    Each such file would otherwise cost two requests to S3.
    """

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._block = functools.lru_cache(8)(lambda name, start: blobs.get(name, start, CHUNK))

    def get(self, name: str, offset: int, size: int, /) -> bytes:
        within = offset % CHUNK
        if within + size > CHUNK:
            return self._blobs.get(name, offset, size)
        return self._block(name, offset - within)[within : within + size]


def piece_of(chunks: Sequence[StoredChunk]) -> Piece:
    """Returns the piece that these chunks form. They must follow one another in one pack."""
    rows = b"".join(ROW.pack(chunk.size, chunk.digest) for chunk in chunks)
    first, size = chunks[0], sum(chunk.size for chunk in chunks)
    return Piece(first.blob, first.offset, size, first.row, len(chunks), xxh3_64_hexdigest(rows))


def pieces_of_artifact(stored: Sequence[Any]) -> list[Piece]:
    """Reads an item of `executions.pieces`: a list of pieces or, in older rows, one piece."""
    pieces = [stored] if stored and isinstance(stored[0], str) else stored
    return [Piece(*piece) for piece in pieces if piece[2]]


def read(blobs: BlobReader, piece: Piece) -> Iterator[bytes]:
    if piece.rows:
        yield from (data for _, data in read_chunks(blobs, piece))
        return
    for start in range(0, piece.size, CHUNK):
        size = min(CHUNK, piece.size - start)
        yield (
            _ZEROS[:size] if piece.is_hole else _get(blobs, piece.blob, piece.offset + start, size)
        )


def read_blob(blobs: Blobs, name: str, size: int) -> Iterator[bytes]:
    """Yields a whole blob of any kind. If it is damaged, this raises only after the last byte."""
    digest = xxh3_128()
    for start in range(0, size, _COPY_BYTES):
        data = _get(blobs, name, start, min(_COPY_BYTES, size - start))
        digest.update(data)
        yield data
    if not matches_name(name, digest):
        raise UnreadableBlob(name, "is damaged")


def read_whole(blobs: Blobs, name: str) -> bytes:
    """Returns a small blob of any kind."""
    data = _get(blobs, name, 0, -1)
    if not matches_name(name, xxh3_128(data)):
        raise UnreadableBlob(name, "is damaged")
    return data


def read_chunks(blobs: BlobReader, piece: Piece) -> Iterator[tuple[StoredChunk, bytes]]:
    rows = _get(blobs, piece.blob, piece.table, piece.rows * ROW.size)
    if xxh3_64_hexdigest(rows) != piece.digest:
        raise UnreadableBlob(piece.blob, "is damaged")
    offset, end = piece.offset, piece.offset + piece.size
    window, window_start = b"", offset
    for number, (size, digest) in enumerate(ROW.iter_unpack(rows)):
        if offset + size > window_start + len(window):
            window_start = offset
            window = _get(blobs, piece.blob, offset, min(max(4 * CHUNK, size), end - offset))
        data = window[offset - window_start : offset - window_start + size]
        if xxh3_128_digest(data) != digest:
            raise UnreadableBlob(piece.blob, "is damaged")
        yield StoredChunk(piece.blob, offset, size, piece.table + number * ROW.size, digest), data
        offset += size


def _get(blobs: BlobReader, blob: str, offset: int, size: int) -> bytes:
    try:
        data = blobs.get(blob, offset, size)
    except FileNotFoundError as error:
        raise UnreadableBlob(blob, MISSING) from error
    except OSError as error:
        log.error("cannot read the blob %s: %s", blob, error)
        raise UnreadableBlob(blob, UNREACHABLE) from error
    if size not in (len(data), -1):
        raise UnreadableBlob(blob, "is cut short")
    return data
