"""Bounds the checkpoints that runsc has written and that are not stored yet."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator

from kernelgate.errors import CheckpointError
from kernelgate.fairness import FairQueue, current_key

_MAX_COUNT = 32
_MAX_PER_SESSION = 4
"""A session's bound is low, since its rollbacks wait for these, and its key has others."""


class Backlog:
    """Makes new checkpoints wait while too many bytes of earlier ones are still being stored."""

    def __init__(self, max_bytes: int, wait_s: float = 60) -> None:
        self._bytes = FairQueue(max_bytes)
        self._least_bytes = max_bytes // _MAX_COUNT
        """Each checkpoint counts as at least this large, which bounds their number."""
        self._wait_s = wait_s
        self._by_session = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def place(self, session_id: str, size: int) -> AsyncIterator[None]:
        """Waits for room in the backlog. A checkpoint larger than the bound gets in when alone."""
        own = self._by_session.setdefault(session_id, asyncio.Semaphore(_MAX_PER_SESSION))
        room = self._bytes.hold(current_key.get(), max(size, self._least_bytes))
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(self._wait_s):
                    await stack.enter_async_context(own)
                    await stack.enter_async_context(room)
            except TimeoutError:
                message = "too many earlier checkpoints are still being stored"
                raise CheckpointError(message) from None
            yield
