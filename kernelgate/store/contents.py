"""How a file's bytes lie in blobs, and reading them back checked. Every call here blocks.

A pack is one blob: chunks end to end, then a table with each chunk's size and XXH3 digest. A file
is a list of pieces. A piece is a run of chunks in one pack, and carries the digest of their rows,
so a file that shares most of its chunks with its last copy takes only a few pieces to describe.
"""

import logging
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_128, xxh3_128_digest

from kernelgate.errors import UnreadableBlob
from kernelgate.guest.frames import CHUNK
from kernelgate.store.blobs import Blobs, matches_name

ROW = struct.Struct(">I16s")
MISSING = "is missing"
_COPY_BYTES = 8 << 20
_NO_BLOB = "hole"
_ZEROS = bytes(CHUNK)

log = logging.getLogger(__name__)


class Piece(NamedTuple):
    blob: str
    offset: int
    size: int
    table: int = 0
    """Where in the blob its first row is."""
    rows: int = 0
    """0 for a piece that was stored before there were chunks, of which only the size is checked."""
    digest: str = ""

    @classmethod
    def hole(cls, size: int) -> "Piece":
        """A stretch of a sparse file that reads as zeros, and is in no blob."""
        return cls(_NO_BLOB, 0, size)

    @property
    def is_hole(self) -> bool:
        return self.blob == _NO_BLOB


class Chunk(NamedTuple):
    blob: str
    offset: int
    size: int
    row: int
    """Where in the blob its row is."""
    digest: bytes


def piece_of(run: Sequence[Chunk]) -> Piece:
    """Precondition: the chunks follow one another in one pack."""
    rows = b"".join(ROW.pack(chunk.size, chunk.digest) for chunk in run)
    first, size = run[0], sum(chunk.size for chunk in run)
    return Piece(first.blob, first.offset, size, first.row, len(run), xxh3_64_hexdigest(rows))


def pieces_of_artifact(stored: Sequence[Any]) -> list[Piece]:
    """Reads an item of `executions.pieces`: a list of pieces or, in older rows, one piece."""
    pieces = [stored] if stored and isinstance(stored[0], str) else stored
    return [Piece(*piece) for piece in pieces if piece[2]]


def read(blobs: Blobs, piece: Piece) -> Iterator[bytes]:
    if piece.rows:
        yield from (data for _, data in read_chunks(blobs, piece))
        return
    for start in range(0, piece.size, CHUNK):
        size = min(CHUNK, piece.size - start)
        yield (
            _ZEROS[:size] if piece.is_hole else _get(blobs, piece.blob, piece.offset + start, size)
        )


def read_blob(blobs: Blobs, name: str, size: int) -> Iterator[bytes]:
    """A whole blob of any kind. That it was altered is known only after its last byte."""
    digest = xxh3_128()
    for start in range(0, size, _COPY_BYTES):
        data = _get(blobs, name, start, min(_COPY_BYTES, size - start))
        digest.update(data)
        yield data
    if not matches_name(name, digest):
        raise UnreadableBlob(name, "is damaged")


def read_chunks(blobs: Blobs, piece: Piece) -> Iterator[tuple[Chunk, bytes]]:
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
        yield Chunk(piece.blob, offset, size, piece.table + number * ROW.size, digest), data
        offset += size


def _get(blobs: Blobs, blob: str, offset: int, size: int) -> bytes:
    try:
        data = blobs.get(blob, offset, size)
    except FileNotFoundError as error:
        raise UnreadableBlob(blob, MISSING) from error
    except OSError as error:
        log.error("cannot read the blob %s: %s", blob, error)
        raise UnreadableBlob(blob, "cannot be read at the moment") from error
    if len(data) != size:
        raise UnreadableBlob(blob, "is cut short")
    return data
