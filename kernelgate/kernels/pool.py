"""A warm pool: sandboxes that have started and have never run user code."""

import asyncio
import collections
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, Protocol, TypeVar

from kernelgate.errors import KernelgateError
from kernelgate.tasks import wait_briefly

_DEMAND_WINDOW_S = 30
_REFILL_DELAY_S = 0.05
_MAX_YIELD_S = 1.5
_MAX_BACKOFF_S = 30

log = logging.getLogger(__name__)


class Poolable(Protocol):
    """What a pool needs of the things that it holds."""

    @property
    def alive(self) -> bool: ...

    async def stop(self) -> None: ...


W = TypeVar("W", bound=Poolable)


class Pool(Generic[W]):
    """Keeps as many sandboxes ready as were claimed in the last half minute, within bounds.

    A claimed sandbox never returns to the pool.

    Starting a sandbox slows the others, whatever its CPU weight. So a refill waits while the
    sandbox that was claimed last is `at_work`, but only briefly, and not if claims drain the pool.
    """

    def __init__(
        self,
        make: Callable[[], Awaitable[W]],
        has_room: Callable[[], bool],
        min_size: int,
        max_size: int,
        at_work: Callable[[W], bool] = lambda _: False,
    ) -> None:
        self._make = make
        self._has_room = has_room
        self._min_size = min_size
        self._at_work = at_work
        self._last_claimed: W | None = None
        self._delay_until: float | None = None
        """The latest time to which a refill is put off. None until the first claim from a full
        pool.
        """
        self._ready: collections.deque[W] = collections.deque()
        self._claims: collections.deque[float] = collections.deque(maxlen=max_size)
        self._claimed = asyncio.Event()
        self._refilling = asyncio.create_task(self._refill())

    def __len__(self) -> int:
        return len(self._ready)

    def claim(self) -> W | None:
        """Takes a ready sandbox, or returns None. Either way the claim counts as demand."""
        self._claims.append(time.monotonic())
        self._claimed.set()
        self._forget_dead()
        self._last_claimed = self._ready.popleft() if self._ready else None
        if self._delay_until is None:
            self._delay_until = time.monotonic() + _MAX_YIELD_S
        elif not self._ready:
            self._delay_until = 0
        return self._last_claimed

    async def shrink(self) -> bool:
        """Stops one ready sandbox, and returns whether there was one."""
        if not self._ready:
            return False
        await self._ready.pop().stop()
        return True

    async def close(self) -> None:
        self._refilling.cancel()
        await asyncio.wait([self._refilling])
        while await self.shrink():
            pass

    def _target(self) -> int:
        since = time.monotonic() - _DEMAND_WINDOW_S
        return max(self._min_size, sum(claimed > since for claimed in self._claims))

    def _forget_dead(self) -> None:
        self._ready = collections.deque(warm for warm in self._ready if warm.alive)

    def _should_delay_refill(self) -> bool:
        if self._last_claimed is None or time.monotonic() >= (self._delay_until or 0):
            return False
        return self._at_work(self._last_claimed)

    async def _refill(self) -> None:
        backoff_s = 1
        while True:
            self._forget_dead()
            if len(self) > self._target():
                await self.shrink()
            elif self._should_delay_refill():
                await asyncio.sleep(_REFILL_DELAY_S)
            elif len(self) < self._target() and self._has_room():
                try:
                    made = await self._make()
                except KernelgateError as error:
                    log.warning("the warm pool cannot refill: %s", error)
                    await asyncio.sleep(backoff_s)
                    backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
                else:
                    self._ready.append(made)
                    backoff_s = 1
            else:
                self._last_claimed = self._delay_until = None
                self._claimed.clear()
                await wait_briefly(self._claimed, 1)
                # The claimant's first cell goes before the work of replacing its sandbox.
                await asyncio.sleep(_REFILL_DELAY_S)
