"""The sessions that are in memory, and the upkeep that no request asks for."""

import asyncio
import logging
import time
import weakref

from kernelgate.accounts.enforcer import QuotaEnforcer
from kernelgate.errors import NotFound, StorageError
from kernelgate.executions.cell import Job
from kernelgate.sessions import purging
from kernelgate.sessions.context import Context
from kernelgate.sessions.session import LiveSession
from kernelgate.store import budgets, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.sessions import SessionRecord

_ROUND_S = 0.25
_INSPECTION_S = 1
_HOUSEKEEPING_S = 60

log = logging.getLogger(__name__)


class Registry:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.warden = QuotaEnforcer(context)
        self._live: weakref.WeakValueDictionary[str, LiveSession] = weakref.WeakValueDictionary()
        self._holding: set[LiveSession] = set()
        """Keeps those with a kernel or with work in memory. Any other stays while it is in use."""
        self._ending: set[str] = set()
        self.jobs: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()
        context.capacity.evictors.append(self._hibernate_least_recent)

    def get(self, record: SessionRecord, budget: BudgetRecord) -> LiveSession:
        live = self._live.get(record.id) or LiveSession(self._context, record, budget)
        self._live[record.id] = live
        self._holding.add(live)
        return live

    def find(self, session_id: str) -> LiveSession | None:
        return self._live.get(session_id)

    def dormant(self, session_id: str) -> bool:
        live = self._live.get(session_id)
        unused = live is None or (live.free and not live.keeper.kernel)
        return unused and session_id not in self._ending

    def idle(self) -> list[LiveSession]:
        return [live for live in self._live.values() if live.free and live.keeper.kernel]

    def queued(self) -> int:
        return sum(not job.begun for live in self._holding for job in live.jobs)

    async def tend(self) -> None:
        """Runs until it is cancelled."""
        context, inspection_at, housekeeping_at = self._context, 0.0, 0.0
        housekeeping_s = min(_HOUSEKEEPING_S, context.settings.retention.sessions_s)
        easing: asyncio.Task[None] | None = None
        expiring: asyncio.Task[None] | None = None
        while True:
            try:
                await self._round()
                if easing is None or easing.done():
                    easing = context.tasks.start(context.capacity.evict_while_full())
                if time.monotonic() >= inspection_at:
                    inspection_at = time.monotonic() + _INSPECTION_S
                    await self.warden.inspect(self._holding)
                if time.monotonic() >= housekeeping_at:
                    housekeeping_at = time.monotonic() + housekeeping_s
                    await asyncio.to_thread(context.store.db.maintain)
                    if expiring is None or expiring.done():
                        expiring = context.tasks.start(
                            purging.expire(context.store, context.settings)
                        )
            except StorageError as error:
                log.error("the upkeep of sessions failed: %s", error)
                await asyncio.sleep(1)
            except Exception:
                log.exception("the upkeep of sessions failed")
                await asyncio.sleep(1)
            await asyncio.sleep(_ROUND_S)

    async def drain(self) -> None:
        resting = [live.drain() for live in list(self._live.values())]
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
        for record in await db.read(sessions.overdue, self._context.store.lease.worker_id):
            self.end_soon(record)

    def end_soon(self, record: SessionRecord) -> None:
        if record.id not in self._ending:
            self._ending.add(record.id)
            self._context.tasks.start(self._end(record))

    async def _end(self, record: SessionRecord) -> None:
        try:
            budget = await self._context.store.db.read(budgets.get, record.budget_id)
            if reason := "operator" if record.end_requested else budget.spent():
                await self.get(record, budget).end(reason, purge=record.end_requested == "purge")
        except NotFound:
            pass
        finally:
            self._ending.discard(record.id)

    async def _hibernate_least_recent(self) -> bool:
        idle = self.idle()
        if not idle:
            return False
        await min(idle, key=lambda live: live.used_at).rest(at_any_cost=True)
        return True
