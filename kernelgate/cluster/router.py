"""Finds the worker for a gateway's call, and tries again while a session is moving."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from kernelgate.cluster import bus as streams
from kernelgate.cluster import calls
from kernelgate.cluster.bus import Bus
from kernelgate.cluster.calls import Calls, Method
from kernelgate.cluster.membership import Membership
from kernelgate.cluster.notifications import Subscriptions
from kernelgate.errors import Moved, Unavailable
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import orders, sessions
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks

P = ParamSpec("P")
T = TypeVar("T")

_NO_WORKER = "no worker is alive, so no code can run. History and files are still served"


class Router:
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
        tasks = Tasks()
        for loop in (self.membership.watch, self.subscriptions.listen, self.calls.listen):
            tasks.start(loop())
        try:
            yield
        finally:
            await tasks.cancel()
            await self.bus.forget(self.calls.id)

    async def queue_refusal(self) -> Unavailable | None:
        """Why no work can be queued now.

        The depth is read apart from the transaction that adds to it, which would otherwise
        conflict with every other. So the bound can be passed by the requests that are under way.
        """
        if not await self._anyone_alive():
            return Unavailable(_NO_WORKER)
        if await self._db.read(orders.waiting) >= self._settings.cluster.max_queue:
            return Unavailable("the queue is full")
        return None

    def stream_of(self, db: Connection, session: SessionRecord) -> str:
        if session.worker_id:
            return streams.inbox(session.worker_id)
        return streams.queue(self.membership.required_group(db, session.id))

    async def send(
        self, stream: str, method: Method[P, None], *args: P.args, **named: P.kwargs
    ) -> None:
        await self.bus.try_add(stream, calls.encode(method, None, *args, **named).model_dump_json())

    async def call_any(self, method: Method[P, T], *args: P.args, **named: P.kwargs) -> T:
        async def attempt() -> T:
            await self._require_worker()
            return await self.calls.make(streams.queue(None), method, *args, **named)

        return await self._retry_while_moving(attempt, self._settings.cluster.place_s)

    async def call_holder(
        self,
        method: Callable[Concatenate[Any, Caller, str, P], Awaitable[T]],
        caller: Caller,
        session_id: str,
        /,
        *args: P.args,
        **named: P.kwargs,
    ) -> T:
        async def attempt() -> T:
            stream = await self._db.read(
                lambda db: self.stream_of(db, sessions.get(db, session_id, caller))
            )
            await self._require_worker()
            return await self.calls.make(stream, method, caller, session_id, *args, **named)

        # Its holder may be dead, which is known only when the lease has run out.
        cluster = self._settings.cluster
        return await self._retry_while_moving(attempt, cluster.lease_s + cluster.place_s)

    async def call_worker(
        self, worker_id: str, method: Method[P, T], *args: P.args, **named: P.kwargs
    ) -> T:
        """For what only that worker has in memory. A busy one may be late to take the call."""

        async def attempt() -> T:
            return await self.calls.make(streams.inbox(worker_id), method, *args, **named)

        return await self._retry_while_moving(attempt, self._settings.cluster.lease_s)

    async def _anyone_alive(self) -> bool:
        if not self.membership.alive:
            await self.membership.refresh()
        return bool(self.membership.alive)

    async def _require_worker(self) -> None:
        if not await self._anyone_alive():
            raise Unavailable(_NO_WORKER)

    async def _retry_while_moving(self, attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await attempt()
            except Moved as moved:
                if time.monotonic() > deadline or self.draining:
                    raise Unavailable(str(moved)) from None
            await asyncio.sleep(0.05)
