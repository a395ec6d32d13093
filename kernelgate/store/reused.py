"""Stores a large text that a session needs again and again, such as a chart's library, once."""

import asyncio
import contextlib

from sqlalchemy import Connection, select
from xxhash import xxh3_128_digest

from kernelgate.errors import UnreadableBlob
from kernelgate.store import contents, packing
from kernelgate.store.contents import ROW, Piece, StoredChunk
from kernelgate.store.store import Store
from kernelgate.store.tables import blobs, holdings

_CANDIDATES = 3


async def put(
    store: Store, session_id: str, content: bytes
) -> tuple[tuple[Piece, ...], dict[str, int]]:
    """Returns the content's pieces, and the size by name of the new blob if one was needed."""
    size = len(content)
    names = await store.db.read(_held, session_id, size + ROW.size)

    def find_or_put() -> tuple[tuple[Piece, ...], dict[str, int]]:
        digest = xxh3_128_digest(content)
        for name in names:
            with contextlib.suppress(UnreadableBlob, OSError):
                if store.blobs.get(name) == content + ROW.pack(size, digest):
                    return (contents.piece_of([StoredChunk(name, 0, size, size, digest)]),), {}
        pieces, new = packing.put_whole(store.blobs, [content])
        return pieces[0], new

    return await asyncio.to_thread(find_or_put)


def _held(db: Connection, session_id: str, size: int) -> list[str]:
    """Returns some blobs of this size that the session holds, as it will until it is purged."""
    query = (
        select(blobs.c.name)
        .join(holdings, holdings.c.blob == blobs.c.name)
        .where(holdings.c.holder == session_id, blobs.c.size == size)
    )
    return list(db.scalars(query.limit(_CANDIDATES)))
