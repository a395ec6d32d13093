"""Sandboxes that are restored ahead of need, and stand still until they are claimed."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelgate.errors import KernelgateError
from kernelgate.fairness import first_to_evict
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.kernel import Kernel
from kernelgate.sessions.checkpoints.cache import Content
from kernelgate.settings import CheckpointSettings
from kernelgate.tasks import Tasks, wait_briefly

_HEAD_START_S = 0.1
"""For the reply and the cell that follow a rollback."""

log = logging.getLogger(__name__)

Launch = Callable[[], contextlib.AbstractAsyncContextManager[Kernel]]
"""Gives a kernel that is being restored at low priority, and stops it if the block fails."""


class Match(NamedTuple):
    """All in which a standby must be what a restore asks for."""

    content: Content
    profile: str
    language: str


@dataclass(eq=False)
class _Standby:
    match: Match
    sessions: set[str]
    making: asyncio.Task[None] = field(init=False)
    kernel: Kernel | None = None
    claimed: asyncio.Event = field(default_factory=asyncio.Event)
    expected_at: float = field(default_factory=time.monotonic)


class Standbys:
    """A session has one at most. Sessions that expect the same state share one."""

    def __init__(self, settings: CheckpointSettings, capacity: Capacity, tasks: Tasks) -> None:
        self._settings = settings
        self._capacity = capacity
        self._tasks = tasks
        self._standbys: dict[Match, _Standby] = {}
        """The least recently expected first."""
        self._rooms: Mapping[str, int] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        capacity.evictors.insert(0, self._evict_one)

    def ready(self) -> int:
        return sum(standby.making.done() for standby in self._standbys.values())

    def expect(self, session_id: str, match: Match, size: int, launch: Launch) -> None:
        """Makes one only in room that nothing else wants."""
        standby = self._standbys.pop(match, None)
        self._release(session_id)
        if standby is None:
            if not (self._settings.standbys and self._rooms.get(match.content.key_id, 1) > 0):
                return
            standby = _Standby(match, set())
            standby.making = self._tasks.start(self._make(standby, size, launch))
        standby.sessions.add(session_id)
        standby.expected_at = time.monotonic()
        self._standbys[match] = standby
        self._trim()

    async def claim(self, match: Match) -> Kernel | None:
        """Gives it silenced. One that is still being made is hurried and waited for."""
        standby = self._standbys.pop(match, None)
        if standby is None:
            return None
        standby.claimed.set()
        if standby.kernel:
            standby.kernel.weigh(1)
        try:
            await asyncio.wait([standby.making])
        except asyncio.CancelledError:
            self._drop(standby)
            raise
        if standby.kernel and standby.kernel.poll() is None and not standby.kernel.stirred:
            return standby.kernel
        self._drop(standby)
        return None

    def allow(self, rooms: Mapping[str, int]) -> None:
        """How many sandboxes each key that has a limit may have besides those of its sessions."""
        self._rooms = rooms
        self._trim()

    def inspect(self) -> None:
        """Gives up those that are old or dead, or that do not stand still."""
        oldest = time.monotonic() - self._settings.standby_s
        for standby in list(self._standbys.values()):
            kernel = standby.kernel
            if standby.expected_at < oldest or (
                standby.making.done() and (kernel is None or not kernel.alive or kernel.stirred)
            ):
                self._drop(standby)

    async def forget(self, session_id: str) -> None:
        self._release(session_id)
        if self._stopping:
            await asyncio.wait(self._stopping)

    async def _make(self, standby: _Standby, size: int, launch: Launch) -> None:
        claimed = await wait_briefly(standby.claimed, _HEAD_START_S)
        # Twice its size, so that a standby is not what pushes a session to disk.
        if claimed or not self._capacity.has_room(2 * size, sandboxes=2):
            return
        try:
            async with launch() as kernel:
                standby.kernel = kernel
                if standby.claimed.is_set():
                    kernel.weigh(1)
                await kernel.await_restore()
                if not standby.claimed.is_set():
                    kernel.freeze()
        except KernelgateError as error:
            log.warning("no standby: %s", error)

    async def _evict_one(self) -> bool:
        if not self._standbys:
            return False
        await asyncio.wait([self._drop_one()])
        return True

    def _drop_one(self) -> asyncio.Task[None]:
        standbys = [*self._standbys.values()]
        return self._drop(first_to_evict(standbys, lambda standby: standby.match.content.key_id))

    def _trim(self) -> None:
        for key_id, room in self._rooms.items():
            self._keep_newest(
                room, (s for s in self._standbys.values() if s.match.content.key_id == key_id)
            )
        while len(self._standbys) > self._settings.standbys:
            self._drop_one()

    def _keep_newest(self, count: int, among: Iterable[_Standby]) -> None:
        for standby in [*among][::-1][max(count, 0) :]:
            self._drop(standby)

    def _release(self, session_id: str) -> None:
        for standby in list(self._standbys.values()):
            standby.sessions.discard(session_id)
            if not standby.sessions:
                self._drop(standby)

    def _drop(self, standby: _Standby) -> asyncio.Task[None]:
        async def stop() -> None:
            await asyncio.wait([standby.making])
            if standby.kernel:
                await standby.kernel.stop()

        if self._standbys.get(standby.match) is standby:
            del self._standbys[standby.match]
        standby.making.cancel()
        if standby.kernel:
            standby.kernel.weigh(1)
        stopping = self._tasks.start(stop())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
        return stopping
