"""Finds the worker for a gateway's call, and tries again while a session is moving."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from sqlalchemy import Connection

from kernelgate.cluster import bus as streams
from kernelgate.cluster.bus import Bus
from kernelgate.cluster.calls import Calls, RemoteCall
from kernelgate.cluster.membership import Membership
from kernelgate.cluster.notifications import Subscriptions
from kernelgate.errors import Moved, Unavailable
from kernelgate.schemas.operations import Operation, SessionOperation
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import orders, sessions
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks

R = TypeVar("R")

_NO_WORKER = "no worker is alive, so no code can run. History and files are still served"


class Router:
    """A gateway's connection to the workers."""

    def __init__(self, settings: Settings, store: Store, bus: Bus) -> None:
        self.bus = bus
        self.membership = Membership(settings, store, bus)
        self.subscriptions = Subscriptions(bus)
        self.calls = Calls(bus, settings.cluster.lease_s)
        self.draining = False
        self._settings = settings
        self._db = store.db

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Follows the workers, their notifications and their answers during the block."""
        tasks = Tasks()
        for loop in (self.membership.watch, self.subscriptions.listen, self.calls.listen):
            tasks.start(loop())
        try:
            yield
        finally:
            await tasks.cancel()
            await self.bus.remove_process(self.calls.id)

    async def queue_refusal(self) -> Unavailable | None:
        """Returns why no work can be queued now, if that is so.

        The depth is read apart from the transaction that adds to it, which would otherwise
        conflict with every other. So the bound can be passed by the requests that are under way.
        """
        if not await self._anyone_alive():
            return Unavailable(_NO_WORKER)
        if await self._db.read(orders.waiting) >= self._settings.cluster.max_queue:
            return Unavailable("the queue is full")
        return None

    def stream_of(self, db: Connection, session: SessionRecord) -> str:
        """Returns the holder's inbox, or the queue of the workers that can wake the session."""
        if session.worker_id:
            return streams.inbox(session.worker_id)
        return streams.queue(self.membership.required_group(db, session.id))

    async def notify(self, stream: str, operation: Operation[None]) -> None:
        """Sends the operation without waiting for an answer. It may be lost."""
        await self.bus.try_add(stream, RemoteCall.of(None, operation, None).model_dump_json())

    async def call(self, caller: Caller, operation: Operation[R]) -> R:
        """Has the worker that holds the operation's session perform it, or else any worker."""

        def find_stream(db: Connection) -> str:
            if isinstance(operation, SessionOperation):
                return self.stream_of(db, sessions.get(db, operation.session_id, caller))
            return streams.queue(None)

        async def attempt() -> R:
            stream = await self._db.read(find_stream)
            if not await self._anyone_alive():
                raise Unavailable(_NO_WORKER)
            return await self.calls.make(stream, caller, operation)

        # A session's holder may be dead, which is known only when its lease has run out.
        cluster, held = self._settings.cluster, isinstance(operation, SessionOperation)
        return await self._retry_while_moving(attempt, cluster.place_s + held * cluster.lease_s)

    async def call_worker(self, worker_id: str, operation: Operation[R]) -> R:
        """Asks for what only that worker has in memory. A busy one may be late to take the call."""
        return await self._retry_while_moving(
            lambda: self.calls.make(streams.inbox(worker_id), None, operation),
            self._settings.cluster.lease_s,
        )

    async def _anyone_alive(self) -> bool:
        if not self.membership.alive:
            await self.membership.refresh()
        return bool(self.membership.alive)

    async def _retry_while_moving(self, attempt: Callable[[], Awaitable[R]], seconds: float) -> R:
        """Repeats `attempt` while it raises `Moved`. After `seconds`, raises `Unavailable`."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await attempt()
            except Moved as moved:
                if time.monotonic() > deadline or self.draining:
                    raise Unavailable(str(moved)) from None
            await asyncio.sleep(0.05)
