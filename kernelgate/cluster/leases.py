"""Takes a session for this worker when it is needed, and releases it once it sleeps."""

import asyncio
import collections
import contextlib
import weakref
from collections.abc import AsyncIterator

from sqlalchemy import Connection

from kernelgate.cluster.runtimes import Runtimes
from kernelgate.errors import Moved, NotFound
from kernelgate.service.local import LocalService
from kernelgate.store import checkpoints, sessions, workers


class Leases:
    """The sessions that this worker holds. Only a session's holder may run or change it."""

    def __init__(self, service: LocalService, runtimes: Runtimes) -> None:
        self._service = service
        self._db = service.context.store.db
        self._worker_id = str(service.context.store.lease.worker_id)
        self._runtimes = runtimes
        self._held: set[str] = set()
        self._users = collections.Counter[str]()
        self._locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    def lock(self, session_id: str) -> asyncio.Lock:
        return self._locks.setdefault(session_id, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def holding(self, session_id: str) -> AsyncIterator[None]:
        """Takes the session if necessary, and keeps it from being released during the block.

        It fetches what the session's checkpoints need, and raises `Moved` if another worker has it.
        """
        self._users[session_id] += 1
        try:
            async with self.lock(session_id):
                if session_id not in self._held:
                    if await self._runtimes.fetch_all(
                        await self._db.write(self._claim, session_id)
                    ):
                        self._service.context.checkpoints.compatible.cache_clear()
                    self._held.add(session_id)
            yield
        finally:
            self._users -= collections.Counter([session_id])

    async def release(self, session_id: str) -> None:
        """Releases the session, unless some of it is in memory, under way or not stored yet."""
        registry = self._service.registry
        async with self.lock(session_id):
            if live := registry.find(session_id):
                await live.life.journal.try_flush()
            if not self._users[session_id] and registry.dormant(session_id):
                self._held.discard(session_id)
                await self._db.write(self._free, session_id)

    async def release_dormant(self) -> None:
        """Releases each of this worker's sessions that is not in use."""
        for session_id in {*self._held, *await self._db.read(workers.sessions_of, self._worker_id)}:
            if not self._users[session_id] and self._service.registry.dormant(session_id):
                await self.release(session_id)

    def _claim(self, db: Connection, session_id: str) -> set[str]:
        """Records this worker as the session's holder. Returns its checkpoints' runtimes."""
        holder = sessions.get(db, session_id).worker_id
        if holder != self._worker_id:
            if holder or self._service.draining:
                raise Moved("the session is moving to another worker")
            sessions.change(db, session_id, worker_id=self._worker_id, replaying=False)
        return {checkpoint.runtime for checkpoint in checkpoints.of_session(db, session_id)}

    def _free(self, db: Connection, session_id: str) -> None:
        with contextlib.suppress(NotFound):
            if sessions.get(db, session_id).worker_id == self._worker_id:
                sessions.change(db, session_id, worker_id=None)
