"""The database and the blobs of one installation."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Self

from kernelgate.errors import StorageError
from kernelgate.guest.frames import CHUNK
from kernelgate.store import holdings
from kernelgate.store.blobs import Blobs, DirectoryBlobs
from kernelgate.store.database import Database
from kernelgate.store.lease import Lease
from kernelgate.store.manifests import Piece
from kernelgate.store.sqlite import Sqlite

log = logging.getLogger(__name__)


class Store:
    def __init__(self, db: Database, blobs: Blobs) -> None:
        self.db = db
        self.blobs = blobs
        self.lease = Lease()
        db.migrate()

    @classmethod
    def embedded(cls, directory: Path) -> Self:
        return cls(Sqlite(directory), DirectoryBlobs(directory / "blobs"))

    def close(self) -> None:
        self.db.close()

    async def delete_blobs(self, names: Iterable[str]) -> None:
        def delete() -> None:
            try:
                for name in names:
                    self.blobs.delete(name)
            except OSError as error:
                log.warning("blobs are left for the next sweep: %s", error)

        await asyncio.to_thread(delete)

    async def sweep(self) -> None:
        """Delete blobs whose transaction never committed. Precondition: nobody is writing."""
        await self.delete_blobs(await self.strays())

    async def strays(self) -> set[str]:
        """Blobs that the database does not know. What is not named like ours is left alone."""
        stored = await asyncio.to_thread(lambda: set(self.blobs.names()))
        unknown = stored - await self.db.read(holdings.names)
        return {name for name in unknown if re.fullmatch("[0-9a-f]{32}", name)}

    async def read(self, piece: Piece) -> AsyncIterator[bytes]:
        for start in range(0, piece.size, CHUNK):
            size = min(CHUNK, piece.size - start)
            try:
                data = await asyncio.to_thread(
                    self.blobs.get, piece.blob, piece.offset + start, size
                )
            except OSError as error:
                raise StorageError(f"cannot read the blob {piece.blob}: {error}") from error
            if len(data) != size:
                raise StorageError(f"the blob {piece.blob} is shorter than it was")
            yield data
