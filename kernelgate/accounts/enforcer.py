"""Keeps one API key's sandboxes from crowding out another's, and stops those that must not run."""

import asyncio
import collections
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Protocol

from kernelgate.accounts import abuse, quotas
from kernelgate.accounts.memory_cap import MemoryCap
from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import OverQuota, Refusal
from kernelgate.kernels.kernel import Kernel
from kernelgate.sandbox.jail import Jail
from kernelgate.settings import Settings
from kernelgate.store.store import Store

_WORKING_CPUS = 0.02
"""A session that uses more than this part of one CPU counts as working."""
_BURNING_SHARE = 0.3
"""A session that keeps using this part of one CPU, or of its lower limit, is burning CPU.

It is well below 1 because other sandboxes may slow a miner down.
"""
_STARTS_PER_KEY = 3
_WAIT_TO_START_S = 35


class WatchedSession(Protocol):
    """What the enforcer needs of a session that is in memory."""

    id: str
    key_id: str
    used_at: float
    meter: CpuMeter

    @property
    def kernel(self) -> Kernel | None: ...

    @property
    def free(self) -> bool: ...

    @property
    def queue(self) -> Sized: ...

    def suspend(self, refusal: Refusal) -> None: ...

    def hibernate_soon(self, *, force: bool) -> asyncio.Task[Any]: ...


@dataclass
class _CpuReading:
    """A session's CPU time at the last inspection, and when its present burn began."""

    at: float
    cpu_s: float
    burn_began: float
    burn_cpu_s: float
    hibernating: asyncio.Task[Any] | None = None


class QuotaEnforcer:
    """Applies the quotas that no check at admission can, by inspecting sessions periodically.

    It shares CPU time among keys, flags sessions that burn CPU, and hibernates the sessions of a
    key that has too many sandboxes, holds too much memory, or may not run at all.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        jail: Jail,
        allow_standbys: Callable[[Mapping[str, int]], None],
    ) -> None:
        """`allow_standbys` is told how many more sandboxes each limited key may have."""
        self._allow_standbys = allow_standbys
        self._settings = settings
        self._db = store.db
        self.memory = MemoryCap(settings, store, jail)
        self._readings = weakref.WeakKeyDictionary[WatchedSession, _CpuReading]()
        self._slots = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def start_slot(self, key_id: str) -> AsyncIterator[None]:
        """Holds one of the key's few slots for starting sandboxes, so no key fills the queue."""
        slots = self._slots.setdefault(key_id, asyncio.Semaphore(_STARTS_PER_KEY))
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_WAIT_TO_START_S):
                    await stack.enter_async_context(slots)
            except TimeoutError:
                raise OverQuota("the key is starting too many sandboxes", "sandboxes", 5) from None
            yield

    async def inspect(self, sessions: Iterable[WatchedSession]) -> None:
        """Makes one round over all the sessions that this server has in memory."""
        by_key = collections.defaultdict(list)
        for live in sessions:
            by_key[live.key_id].append(live)
        spare_sandboxes = {}
        for key_id, of_key in by_key.items():
            self._share_cpu(of_key)
            for live in of_key:
                await self._watch_burn(live)
            try:
                policy = await self._db.read(quotas.may_run, key_id, self._settings)
            except Refusal as refusal:
                spare_sandboxes[key_id] = 0
                for live in of_key:
                    live.suspend(refusal)
                    self._hibernate(live)
                continue
            awake = [live for live in of_key if live.kernel and not self._hibernating(live)]
            idle = sorted((live for live in awake if live.free), key=lambda live: live.used_at)
            for live in idle[: max(len(awake) - (policy.sandboxes or len(awake)), 0)]:
                self._hibernate(live)
            if policy.memory_mb:
                # A standby would hold memory that the key has not asked for.
                spare_sandboxes[key_id] = 0
            elif policy.sandboxes:
                spare_sandboxes[key_id] = policy.sandboxes - len(awake)
        self._allow_standbys(spare_sandboxes)
        await self._cap_memory({live.id: live for of_key in by_key.values() for live in of_key})

    async def _cap_memory(self, sessions: Mapping[str, WatchedSession]) -> None:
        """Tells the memory cap since when each session has been idle, and has it enforced."""
        # Only wall time is shared by machines. A hibernating session counts as idle the longest.
        offset = time.time() - time.monotonic()
        idle_since = {
            live.id: 0 if self._hibernating(live) else round(1000 * (live.used_at + offset))
            for live in sessions.values()
            if self._hibernating(live) or not live.queue
        }

        def hibernate(session_id: str) -> None:
            if live := sessions.get(session_id):
                self._hibernate(live)

        await self.memory.enforce(idle_since, hibernate)

    def _share_cpu(self, sessions: list[WatchedSession]) -> None:
        """Sets CPU weights so that one key's working sandboxes together weigh as much as one."""
        working, now = set(), time.monotonic()
        for live in sessions:
            total_s = live.meter.total_s
            last = self._readings.setdefault(live, _CpuReading(now, total_s, now, total_s))
            if total_s - last.cpu_s > _WORKING_CPUS * (now - last.at):
                working.add(live)
            last.at, last.cpu_s = now, total_s
        for live in sessions:
            if kernel := live.kernel:
                kernel.set_cpu_weight(1 / len(working) if live in working else 1)

    async def _watch_burn(self, live: WatchedSession) -> None:
        """Flags the session's key if the session has burnt CPU for `burn_s` without a break."""
        reading, settings = self._readings[live], self._settings.abuse
        kernel, elapsed_s = live.kernel, reading.at - reading.burn_began
        cpus = min(kernel.cpus, 1) if kernel else 1
        burning = reading.cpu_s - reading.burn_cpu_s >= _BURNING_SHARE * cpus * elapsed_s
        if not burning or elapsed_s >= settings.burn_s:
            reading.burn_began, reading.burn_cpu_s = reading.at, reading.cpu_s
        if burning and elapsed_s >= settings.burn_s:
            flagged = settings, live.key_id, "cpu_burn", live.id
            await self._db.write(abuse.flag, *flagged)

    def _hibernating(self, live: WatchedSession) -> bool:
        task = self._readings[live].hibernating
        return task is not None and not task.done()

    def _hibernate(self, live: WatchedSession) -> None:
        if live.kernel and not self._hibernating(live):
            self._readings[live].hibernating = live.hibernate_soon(force=True)
