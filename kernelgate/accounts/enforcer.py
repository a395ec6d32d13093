"""Keeps one key's sandboxes from crowding out another's, and stops those that must not run."""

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
_BURNING_SHARE = 0.3
"""Of one CPU, or of the session's limit if that is less. Neighbours may slow a burner down."""
_STARTS_PER_KEY = 3
_WAIT_TO_START_S = 35


class LiveSession(Protocol):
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
class _Reading:
    at: float
    cpu_s: float
    burn_began: float
    burn_cpu_s: float
    hibernating: asyncio.Task[Any] | None = None


class QuotaEnforcer:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        jail: Jail,
        allow_standbys: Callable[[Mapping[str, int]], None],
    ) -> None:
        """`allow_standbys` is told how many more sandboxes each key that has a limit may have."""
        self._allow_standbys = allow_standbys
        self._settings = settings
        self._db = store.db
        self.memory = MemoryCap(settings, store, jail)
        self._readings = weakref.WeakKeyDictionary[LiveSession, _Reading]()
        self._slots = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def start_slot(self, key_id: str) -> AsyncIterator[None]:
        """Around a request that starts a sandbox, so that no key fills the common queue."""
        slots = self._slots.setdefault(key_id, asyncio.Semaphore(_STARTS_PER_KEY))
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_WAIT_TO_START_S):
                    await stack.enter_async_context(slots)
            except TimeoutError:
                raise OverQuota("the key is starting too many sandboxes", "sandboxes", 5) from None
            yield

    async def inspect(self, sessions: Iterable[LiveSession]) -> None:
        by_key = collections.defaultdict(list)
        for live in sessions:
            by_key[live.key_id].append(live)
        rooms = {}
        for key_id, its in by_key.items():
            self._share_cpu(its)
            for live in its:
                await self._watch_burn(live)
            try:
                policy = await self._db.read(quotas.may_run, key_id, self._settings)
            except Refusal as refusal:
                rooms[key_id] = 0
                for live in its:
                    live.suspend(refusal)
                    self._hibernate(live)
                continue
            awake = [live for live in its if live.kernel and not self._hibernating(live)]
            idle = sorted((live for live in awake if live.free), key=lambda live: live.used_at)
            for live in idle[: max(len(awake) - (policy.sandboxes or len(awake)), 0)]:
                self._hibernate(live)
            if policy.memory_mb:
                # A standby would hold memory that the key has not asked for.
                rooms[key_id] = 0
            elif policy.sandboxes:
                rooms[key_id] = policy.sandboxes - len(awake)
        self._allow_standbys(rooms)
        await self._cap_memory({live.id: live for its in by_key.values() for live in its})

    async def _cap_memory(self, sessions: Mapping[str, LiveSession]) -> None:
        # Machines share no other clock. A session that is on its way out counts as the oldest.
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
            if kernel := live.kernel:
                kernel.weigh(1 / len(working) if live in working else 1)

    async def _watch_burn(self, live: LiveSession) -> None:
        reading, settings = self._readings[live], self._settings.abuse
        kernel, elapsed_s = live.kernel, reading.at - reading.burn_began
        cpus = min(kernel.cpus, 1) if kernel else 1
        burning = reading.cpu_s - reading.burn_cpu_s >= _BURNING_SHARE * cpus * elapsed_s
        if not burning or elapsed_s >= settings.burn_s:
            reading.burn_began, reading.burn_cpu_s = reading.at, reading.cpu_s
        if burning and elapsed_s >= settings.burn_s:
            flagged = settings, live.key_id, "cpu_burn", live.id
            await self._db.write(abuse.flag, *flagged)

    def _hibernating(self, live: LiveSession) -> bool:
        task = self._readings[live].hibernating
        return task is not None and not task.done()

    def _hibernate(self, live: LiveSession) -> None:
        if live.kernel and not self._hibernating(live):
            self._readings[live].hibernating = live.hibernate_soon(force=True)
