"""Keeps one key's sandboxes from crowding out another's, and stops those that must not run."""

import asyncio
import collections
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from kernelgate.accounts import abuse, quotas
from kernelgate.errors import OverQuota, Refusal
from kernelgate.executions.runner import Stop
from kernelgate.sessions.context import Context
from kernelgate.sessions.session import LiveSession

_WORKING_CPUS = 0.02
_BURNING_SHARE = 0.3
"""Of one CPU, or of the session's limit if that is less. Neighbours may slow a burner down."""
_STARTS_PER_KEY = 3
_WAIT_TO_START_S = 35


@dataclass
class _Reading:
    at: float
    cpu_s: float
    burn_began: float
    burn_cpu_s: float
    resting: asyncio.Task[None] | None = None


class QuotaEnforcer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._readings = weakref.WeakKeyDictionary[LiveSession, _Reading]()
        self._lines = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def line(self, key_id: str) -> AsyncIterator[None]:
        """Around a request that starts a sandbox, so that no key fills the common line."""
        line = self._lines.setdefault(key_id, asyncio.Semaphore(_STARTS_PER_KEY))
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_WAIT_TO_START_S):
                    await stack.enter_async_context(line)
            except TimeoutError:
                raise OverQuota("the key is starting too many sandboxes", "sandboxes", 5) from None
            yield

    async def inspect(self, sessions: Iterable[LiveSession]) -> None:
        by_key = collections.defaultdict(list)
        for live in sessions:
            by_key[live.key_id].append(live)
        for key_id, its in by_key.items():
            self._share_cpu(its)
            for live in its:
                await self._watch_burn(live)
            try:
                context = self._context
                policy = await context.store.db.read(quotas.may_run, key_id, context.settings)
            except Refusal as refusal:
                why = Stop("interrupted", "Stopped", f"The cell was stopped: {refusal}.")
                for live in its:
                    live.clear_queue(refusal, why)
                    self._rest(live)
                continue
            awake = [live for live in its if live.keeper.kernel and not self._resting(live)]
            idle = sorted((live for live in awake if live.free), key=lambda live: live.used_at)
            for live in idle[: max(len(awake) - (policy.sandboxes or len(awake)), 0)]:
                self._rest(live)

    def _share_cpu(self, sessions: list[LiveSession]) -> None:
        """Under contention, a key's working sandboxes together weigh as much as one."""
        working, now = set(), time.monotonic()
        for live in sessions:
            total_s = live.meter.total_s
            last = self._readings.setdefault(live, _Reading(now, total_s, now, total_s))
            if total_s - last.cpu_s > _WORKING_CPUS * (now - last.at):
                working.add(live)
            last.at, last.cpu_s = now, total_s
        for live in sessions:
            if kernel := live.keeper.kernel:
                kernel.link.sandbox.weigh(1 / len(working) if live in working else 1)

    async def _watch_burn(self, live: LiveSession) -> None:
        reading, settings = self._readings[live], self._context.settings.abuse
        kernel, elapsed_s = live.keeper.kernel, reading.at - reading.burn_began
        cpus = min(kernel.link.sandbox.allotment.cpus, 1) if kernel else 1
        burning = reading.cpu_s - reading.burn_cpu_s >= _BURNING_SHARE * cpus * elapsed_s
        if not burning or elapsed_s >= settings.burn_s:
            reading.burn_began, reading.burn_cpu_s = reading.at, reading.cpu_s
        if burning and elapsed_s >= settings.burn_s:
            flagged = settings, live.key_id, "cpu_burn", live.id
            await self._context.store.db.write(abuse.flag, *flagged)

    def _resting(self, live: LiveSession) -> bool:
        task = self._readings[live].resting
        return task is not None and not task.done()

    def _rest(self, live: LiveSession) -> None:
        if live.keeper.kernel and not self._resting(live):
            self._readings[live].resting = self._context.tasks.start(live.rest(at_any_cost=True))
