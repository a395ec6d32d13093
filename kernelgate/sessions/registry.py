"""The sessions that are in memory, and the upkeep that no request asks for."""

import asyncio
import logging
import time
import weakref

from kernelgate.errors import Unavailable
from kernelgate.sessions.cell import Stop
from kernelgate.sessions.context import Context
from kernelgate.sessions.job import Job
from kernelgate.sessions.live import LiveSession
from kernelgate.store import budgets, records, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.sessions import SessionRecord

_ROUND_S = 0.25
_HOUSEKEEPING_S = 60

log = logging.getLogger(__name__)


class Registry:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._live: weakref.WeakValueDictionary[str, LiveSession] = weakref.WeakValueDictionary()
        self._holding: set[LiveSession] = set()
        """Keeps those with a kernel or with work in memory. Any other stays while it is in use."""
        self._ending: set[str] = set()
        self.jobs: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()
        context.capacity.reliefs.append(self._hibernate_least_recent)

    def get(self, record: SessionRecord, budget: BudgetRecord) -> LiveSession:
        live = self._live.get(record.id) or LiveSession(self._context, record, budget)
        self._live[record.id] = live
        self._holding.add(live)
        return live

    def find(self, session_id: str) -> LiveSession | None:
        return self._live.get(session_id)

    async def tend(self) -> None:
        """Runs until it is cancelled."""
        context, housekeeping_at = self._context, 0.0
        easing: asyncio.Task[None] | None = None
        while True:
            try:
                await self._round()
                if easing is None or easing.done():
                    easing = context.tasks.start(context.capacity.ease())
                if time.monotonic() >= housekeeping_at:
                    housekeeping_at = time.monotonic() + _HOUSEKEEPING_S
                    await asyncio.to_thread(context.store.db.keep_ballast)
                    await context.store.db.write(records.expire)
            except Exception:
                log.exception("the upkeep of sessions failed")
                await asyncio.sleep(1)
            await asyncio.sleep(_ROUND_S)

    async def drain(self) -> None:
        """Let cells finish for a while, stop the rest, and hibernate every session."""
        deadline = time.monotonic() + self._context.settings.drain_s
        while time.monotonic() < deadline and any(live.jobs for live in self._live.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        everyone = list(self._live.values())
        why = Stop("interrupted", "Interrupted", "The server shut down.")
        for live in everyone:
            live.clear_queue(Unavailable("the server is shutting down"), why)
        resting = (live.rest(at_any_cost=True) for live in everyone)
        for failure in filter(None, await asyncio.gather(*resting, return_exceptions=True)):
            log.error("a session was not hibernated", exc_info=failure)

    async def _round(self) -> None:
        db, tasks = self._context.store.db, self._context.tasks
        self._holding = {
            live for live in self._live.values() if live.keeper.kernel or not live.free
        }
        for live in list(self._holding):
            if kernel := live.keeper.kernel:
                live.meter.read(kernel)
                await live.meter.settle()
                idle = time.monotonic() - live.used_at >= live.meter.budget.idle_s
                if live.free and live.keeper.kernel is kernel and (idle or not kernel.alive):
                    tasks.start(live.rest(at_any_cost=False))
        for record in await db.read(sessions.overdue):
            if record.id not in self._ending:
                self._ending.add(record.id)
                tasks.start(self._end(record))

    async def _end(self, record: SessionRecord) -> None:
        try:
            budget = await self._context.store.db.read(budgets.get, record.budget_id)
            if reason := budget.spent():
                await self.get(record, budget).end(reason)
        finally:
            self._ending.discard(record.id)

    async def _hibernate_least_recent(self) -> bool:
        idle = [live for live in self._live.values() if live.free and live.keeper.kernel]
        if not idle:
            return False
        await min(idle, key=lambda live: live.used_at).rest(at_any_cost=True)
        return True
