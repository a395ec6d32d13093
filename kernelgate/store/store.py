"""The database and the blobs of one installation."""

import asyncio
import copy
import logging
import re
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Self

from kernelgate.guest.frames import CHUNK
from kernelgate.store import contents, holdings
from kernelgate.store.blobs import Blobs, DirectoryBlobs
from kernelgate.store.contents import Piece
from kernelgate.store.database import Database
from kernelgate.store.lease import Lease, WorkerLease
from kernelgate.store.sqlite import Sqlite

log = logging.getLogger(__name__)


class Store:
    """Holds the database, the blobs and the lease under which this process writes to them."""

    def __init__(self, db: Database, blobs: Blobs) -> None:
        self.db = db
        self.blobs = blobs
        self.lease = Lease()
        db.migrate()

    @classmethod
    def embedded(cls, directory: Path) -> Self:
        return cls(Sqlite(directory), DirectoryBlobs(directory / "blobs"))

    def under(self, lease: WorkerLease) -> Self:
        """Returns a handle on the same stores, for all that a worker does under one lease.

        Its writes commit only while that lease lasts, whichever lease the process holds later.
        """
        leased = copy.copy(self)
        leased.db, leased.lease = self.db.fenced(lease.worker_id), lease
        return leased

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
        """Deletes blobs whose transaction never committed. Nobody may be writing meanwhile."""
        await self.delete_blobs(await self.strays())

    async def strays(self) -> set[str]:
        """Returns the blobs that the database does not know, ignoring names that are not ours."""
        stored = await asyncio.to_thread(lambda: set(self.blobs.names()))
        unknown = stored - await self.db.read(holdings.names)
        return {name for name in unknown if re.fullmatch("[0-9a-f]{32}", name)}

    async def read(self, pieces: Iterable[Piece]) -> AsyncIterator[bytes]:
        """Yields the content in parts of `CHUNK` bytes, and then the rest.

        It raises `UnreadableBlob` before it would yield a wrong byte.
        """
        parts = (data for piece in pieces for data in contents.read(self.blobs, piece))
        pending = bytearray()

        def take() -> bytes:
            while len(pending) < CHUNK and (data := next(parts, None)) is not None:
                pending.extend(data)
            taken = bytes(pending[:CHUNK])
            del pending[:CHUNK]
            return taken

        while data := await asyncio.to_thread(take):
            yield data

    async def read_blob(self, name: str, size: int) -> AsyncIterator[bytes]:
        """Yields a whole blob. Use none of it until the end, where this raises if it is damaged."""
        parts = contents.read_blob(self.blobs, name, size)
        while data := await asyncio.to_thread(next, parts, b""):
            yield data

    async def check(self, pieces: Iterable[Piece]) -> None:
        """Raises `UnreadableBlob` unless all of the pieces can be read."""
        async for _ in self.read(pieces):
            pass
