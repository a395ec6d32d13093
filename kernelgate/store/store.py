"""The database and the blobs of one data directory."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from kernelgate.errors import StorageError
from kernelgate.guest.frames import CHUNK
from kernelgate.store import holdings
from kernelgate.store.blobs import Blobs, DirectoryBlobs
from kernelgate.store.database import Database
from kernelgate.store.manifests import Piece


class Store:
    def __init__(self, directory: Path) -> None:
        self.db = Database(directory)
        self.db.migrate()
        self.blobs: Blobs = DirectoryBlobs(directory / "blobs")

    def close(self) -> None:
        self.db.close()

    async def delete_blobs(self, names: Iterable[str]) -> None:
        def delete() -> None:
            for name in names:
                self.blobs.delete(name)

        await asyncio.to_thread(delete)

    async def sweep(self) -> None:
        """Delete blobs whose transaction never committed. Precondition: nobody is writing."""
        known = await self.db.read(holdings.names)
        await self.delete_blobs(name for name in self.blobs.names() if name not in known)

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
