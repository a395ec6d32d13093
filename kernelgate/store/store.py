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
    def __init__(self, db: Database, blobs: Blobs) -> None:
        self.db = db
        self.blobs = blobs
        self.lease = Lease()
        db.migrate()

    @classmethod
    def embedded(cls, directory: Path) -> Self:
        return cls(Sqlite(directory), DirectoryBlobs(directory / "blobs"))

    def under(self, lease: WorkerLease) -> Self:
        """The same stores, for all that a worker does under one lease.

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
        """Delete blobs whose transaction never committed. Precondition: nobody is writing."""
        await self.delete_blobs(await self.strays())

    async def strays(self) -> set[str]:
        """Blobs that the database does not know. What is not named like ours is left alone."""
        stored = await asyncio.to_thread(lambda: set(self.blobs.names()))
        unknown = stored - await self.db.read(holdings.names)
        return {name for name in unknown if re.fullmatch("[0-9a-f]{32}", name)}

    async def read(self, pieces: Iterable[Piece]) -> AsyncIterator[bytes]:
        """Gives whole `CHUNK`s, then the rest. Raises `UnreadableBlob` before any wrong byte."""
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
        """Use none of the bytes before the last, after which this may raise `UnreadableBlob`."""
        parts = contents.read_blob(self.blobs, name, size)
        while data := await asyncio.to_thread(next, parts, b""):
            yield data

    async def check(self, pieces: Iterable[Piece]) -> None:
        """Raises `UnreadableBlob` unless all of them can be read."""
        async for _ in self.read(pieces):
            pass
