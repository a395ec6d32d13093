"""Decides whether there is room for one more sandbox, and makes room if it can.

Memory limits are overcommitted, so only measured memory counts. A *spare* is a sandbox that only
saves time, such as one in a warm pool. `occupancy.py` chooses which other sandboxes give way, and
`memory_guard.py` deals with those that grow after they have started.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from cachetools import TTLCache

from kernelgate.errors import Refusal, Unavailable
from kernelgate.fairness import FairQueue, current_key
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.occupancy import Occupancy, Occupant, State
from kernelgate.sandbox.jail import Jail, started_here
from kernelgate.sandbox.sandbox import Sandbox

_TARGET = 0.8
"""The fraction of the memory that keys divide among them. The rest is for cells to grow into."""
_CEILING = 0.9
"""Above this fraction nothing starts, and the memory guard pauses sandboxes that grow."""
_WAIT_BEFORE_EVICTING_S = 3
"""A start waits this long for work to end by itself before it has another key's work stopped."""
_WAIT_FOR_ROOM_S = 10
_WAIT_TO_START_S = 120
_RETRY_HIBERNATION_S = 30

Evictor = Callable[[], Awaitable[bool]]
"""Stops one spare sandbox, and returns whether there was one to stop."""

log = logging.getLogger(__name__)


class HibernatableSession(Protocol):
    """What `Capacity` needs of a live session in order to hibernate it."""

    id: str
    used_at: float

    @property
    def kernel(self) -> Kernel | None: ...

    @property
    def queue(self) -> Sized: ...

    def suspend(self, refusal: Refusal) -> None: ...

    def hibernate_soon(self, *, force: bool) -> asyncio.Task[Any]: ...


@dataclass(eq=False)
class _Reservation:
    """Room that is claimed for a sandbox that is waiting to start, or is starting."""

    key_id: str | None
    size: int
    sandboxes: list[Sandbox] = field(default_factory=list)
    """The sandboxes that were started under this reservation. Only the last can be alive."""

    def used_bytes(self) -> int:
        return sum(sandbox.memory_bytes() for sandbox in self.sandboxes)


class Capacity:
    """Admits new sandboxes, so that all together stay within the server's memory and count.

    The cgroup around all sandboxes is the hard bound, at which Linux would kill one of them. To
    stay clear of it, a start that finds no room first stops spares, and then hibernates idle
    sessions. As a last resort it stops work, but only that of a key which is over its fair share.
    """

    def __init__(self, jail: Jail, max_sandboxes: int) -> None:
        self.evictors: list[Evictor] = []
        """The owners of spares add their evictors here, which are tried in order."""
        self.find_session: Callable[[str], HibernatableSession | None] = lambda _: None
        self.max_sandboxes = max_sandboxes
        self.target_bytes = _TARGET * jail.memory_bytes
        self.ceiling_bytes = _CEILING * jail.memory_bytes
        self._jail = jail
        self._waiting: list[_Reservation] = []
        self._starting: list[_Reservation] = []
        self._hibernating: dict[str, asyncio.Task[Any]] = {}
        self._not_saved = TTLCache[str, bool](max_sandboxes, _RETRY_HIBERNATION_S)
        """The sessions that have just failed to hibernate, because no checkpoint could be taken."""
        self._starts = FairQueue(2 * (os.cpu_count() or 1))
        self._background_starts = FairQueue(2 * (os.cpu_count() or 1))
        """Spares queue separately, since they start slowly and no request may wait for them."""

    def used_bytes(self) -> int:
        """Returns the memory of all sandboxes, plus what the starting ones have yet to take."""
        to_come = sum(max(each.size - each.used_bytes(), 0) for each in self._starting)
        return self._jail.cgroup.memory_bytes() + to_come

    def has_room(self, size: int = 0, sandboxes: int = 1) -> bool:
        """Returns whether that many more sandboxes, of `size` bytes in all, fit right now."""
        count = len(self._jail.sandboxes) + sum(not each.sandboxes for each in self._starting)
        fits = count + sandboxes <= self.max_sandboxes
        return fits and self.used_bytes() + size <= self.target_bytes

    def fits_fair_share(self, key_id: str | None, size: int) -> bool:
        """Returns whether a sandbox of this size would leave the key within its fair share."""
        return not any(
            each.is_over_share(key_id) for each in self._occupancy_with(_Reservation(key_id, size))
        )

    @contextlib.asynccontextmanager
    async def place(self, size: int, *, background: bool = False) -> AsyncIterator[None]:
        """Reserves room for one sandbox of about `size` bytes, which the block then starts.

        The room counts against `current_key`. A sandbox in the `background` is a spare, which
        displaces nothing. Raises `Unavailable` if no room can be made in time.
        """
        reservation = _Reservation(None if background else current_key.get(), size)
        starts = self._background_starts if background else self._starts
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_WAIT_TO_START_S):
                    await stack.enter_async_context(starts.hold(reservation.key_id))
                    if self._waiting or not self.has_room(size):
                        if background:
                            raise Unavailable("the server has no room for a spare sandbox")
                        await self._make_room(reservation)
            except TimeoutError:
                raise Unavailable("too many sandboxes are waiting to start") from None
            self._starting.append(reservation)
            stack.callback(self._starting.remove, reservation)
            stack.callback(started_here.reset, started_here.set(reservation.sandboxes))
            yield

    def memory(self) -> Occupancy:
        """Measures how much memory each sandbox and each key holds."""
        return Occupancy(self._occupants(), self.target_bytes)

    async def drop_spare(self) -> bool:
        """Stops one spare sandbox, and returns whether there was one."""
        for evict in self.evictors:
            if await evict():
                return True
        return False

    def hibernate_down_to(self, bound: float, now: Occupancy, *, grace_s: float) -> bool:
        """Starts to hibernate enough idle sessions to reach `bound`, and returns whether any.

        If its checkpoint fails, a session loses its variables only if its key is over its share.
        """
        chosen = now.to_hibernate(bound, grace_s=grace_s)
        for occupant in chosen:
            if session := self._session_of(occupant.sandbox):
                self._hibernate(session, force=now.is_over_share(occupant.key_id))
        return bool(chosen)

    def evict_largest(self, memory: Occupancy) -> None:
        """Stops the largest sandbox of the key that is furthest over its share of the memory."""
        for victim in memory.to_stop()[:1]:
            assert victim.sandbox
            reason = (
                "the server ran short of memory, and this key's sessions and runs held "
                f"{memory.by_key[victim.key_id] >> 20} megabytes together, where its fair share "
                f"was {int(memory.share) >> 20}"
            )
            log.warning("stopping a sandbox of the key %s: %s", victim.key_id, reason)
            victim.sandbox.evict(reason)

    async def _make_room(self, wanted: _Reservation) -> None:
        """Frees memory or sandboxes until `wanted` fits, or raises `Unavailable`."""
        self._waiting.append(wanted)
        try:
            stuck_since = time.monotonic()
            while True:
                memory, count = self._occupancy_with(wanted)
                # A key within its share need not wait while the others come down to the target.
                # Nor could a session that has grown past the target ever wake otherwise.
                alone = memory.by_key[wanted.key_id] == wanted.size
                within_share = alone or not memory.is_over_share(wanted.key_id)
                most_bytes = self.ceiling_bytes if within_share else self.target_bytes
                if memory.total <= most_bytes and count.total <= self.max_sandboxes:
                    return
                if await self.drop_spare():
                    continue
                scarce, bound = (
                    (memory, most_bytes)
                    if memory.total > most_bytes
                    else (count, self.max_sandboxes)
                )
                if self.hibernate_down_to(bound, scarce, grace_s=0) or (scarce.staying <= bound):
                    stuck_since = time.monotonic()
                elif (stuck_s := time.monotonic() - stuck_since) > _WAIT_FOR_ROOM_S:
                    raise Unavailable("the server has no room for another sandbox")
                elif stuck_s > _WAIT_BEFORE_EVICTING_S and not scarce.is_over_share(wanted.key_id):
                    (self.evict_largest if scarce is memory else self._interrupt_newest)(scarce)
                await self._await_hibernation()
        finally:
            self._waiting.remove(wanted)

    async def _await_hibernation(self) -> None:
        if self._hibernating:
            await asyncio.wait(
                self._hibernating.values(), timeout=0.1, return_when="FIRST_COMPLETED"
            )
        else:
            await asyncio.sleep(0.05)

    def _occupancy_with(self, wanted: _Reservation) -> tuple[Occupancy, Occupancy]:
        """Returns the occupancy by memory and by count, as they would be with this sandbox.

        Room is also kept for each waiting start whose key would still hold less than this one's.
        """
        occupants = self._occupants()
        counted = [replace(each, amount=1) for each in occupants]

        def add(present: list[Occupant], capacity: float, size: Callable[[int], int]) -> Occupancy:
            held = Occupancy(present, capacity).by_key
            queue = sorted(
                dict.fromkeys([*self._waiting, wanted]),
                key=lambda each: held[each.key_id] + size(each.size),
            )
            ahead = queue[: queue.index(wanted) + 1]
            coming = (Occupant(each.key_id, size(each.size), "starting") for each in ahead)
            return Occupancy([*present, *coming], capacity)

        return (
            add(occupants, self.target_bytes, lambda size: size),
            add(counted, self.max_sandboxes, lambda _: 1),
        )

    def _occupants(self) -> list[Occupant]:
        starting = {sandbox for each in self._starting for sandbox in each.sandboxes}
        return [
            *(
                Occupant(each.key_id, max(each.size, each.used_bytes()), "starting")
                for each in self._starting
            ),
            *map(self._describe, self._jail.sandboxes - starting),
        ]

    def _describe(self, sandbox: Sandbox) -> Occupant:
        owner, session = sandbox.owner, self._session_of(sandbox)
        state: State = "working"
        if owner is None or sandbox.ending or owner.session_id in self._hibernating:
            state = "leaving"
        elif session and session.kernel and not (session.queue or session.id in self._not_saved):
            state = "idle"
        unused_s = time.monotonic() - session.used_at if session else 0
        key_id = owner.key_id if owner else None
        return Occupant(key_id, sandbox.memory_bytes(), state, unused_s, sandbox)

    def _session_of(self, sandbox: Sandbox | None) -> HibernatableSession | None:
        session_id = sandbox and sandbox.owner and sandbox.owner.session_id
        return self.find_session(session_id) if session_id else None

    def _hibernate(self, session: HibernatableSession, *, force: bool) -> None:
        def on_done(task: asyncio.Task[Any]) -> None:
            del self._hibernating[session.id]
            if task.cancelled() or task.exception() or task.result():
                self._not_saved[session.id] = True

        if session.id not in self._hibernating:
            self._hibernating[session.id] = session.hibernate_soon(force=force)
            self._hibernating[session.id].add_done_callback(on_done)

    def _interrupt_newest(self, count: Occupancy) -> None:
        """Frees one sandbox of a key that is over its share, by stopping its cell and hibernating.

        The session keeps its variables.
        """
        sessions = (self._session_of(each.sandbox) for each in count.to_stop())
        if session := next(filter(None, sessions), None):
            reason = (
                "another key needed a sandbox, and this key had more than its fair share of the "
                f"server's {self.max_sandboxes}"
            )
            session.suspend(Unavailable(reason))
            self._hibernate(session, force=True)
