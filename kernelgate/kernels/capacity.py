"""Decides whether there is room for one more sandbox, and makes room if it can."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from kernelgate.errors import Unavailable
from kernelgate.sandbox.jail import Jail

_ADMIT_BELOW = 0.8
"""Limits are overcommitted, so the rest is for running cells to grow into."""
_WAIT_FOR_ROOM_S = 10
_WAIT_TO_START_S = 120

Evictor = Callable[[], Awaitable[bool]]
"""Stops one idle sandbox, and says whether it had one to stop."""


class Capacity:
    """The cgroup around all sandboxes is the hard bound. This keeps them clear of it."""

    def __init__(self, jail: Jail, max_sandboxes: int) -> None:
        self.evictors: list[Evictor] = []
        """Tried in order."""
        self._jail = jail
        self._max_sandboxes = max_sandboxes
        self._starting: list[int] = []
        self._starts = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self._background_starts = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        """Apart, since these crawl on a busy host, and no request may wait behind them."""

    def has_room(self, size: int = 0, sandboxes: int = 1) -> bool:
        memory = self._jail.cgroup.memory_bytes() + sum(self._starting) + size
        count = len(self._jail.sandboxes) + len(self._starting) + sandboxes
        return memory <= _ADMIT_BELOW * self._jail.memory_bytes and count <= self._max_sandboxes

    @contextlib.asynccontextmanager
    async def place(self, size: int, *, background: bool = False) -> AsyncIterator[None]:
        """Start one sandbox, of about `size` bytes, in this context."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_WAIT_TO_START_S):
                    await stack.enter_async_context(
                        self._background_starts if background else self._starts
                    )
            except TimeoutError:
                raise Unavailable("too many sandboxes are waiting to start") from None
            deadline = time.monotonic() + _WAIT_FOR_ROOM_S
            while not self.has_room(size):
                if not await self._evict_one():
                    if time.monotonic() > deadline:
                        raise Unavailable("the server has no room for another sandbox")
                    await asyncio.sleep(0.1)
            self._starting.append(size)
            stack.callback(self._starting.remove, size)
            yield

    async def evict_while_full(self) -> None:
        """Stop idle sandboxes until the rest are within the limits again."""
        while not self.has_room(sandboxes=-len(self._starting)) and await self._evict_one():
            pass

    async def _evict_one(self) -> bool:
        for evict in self.evictors:
            if await evict():
                return True
        return False
