"""Bounds the checkpoints that runsc has written and that are not stored yet."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from kernelgate.errors import CheckpointError

_MAX_COUNT = 32
_MAX_PER_SESSION = 4
"""A rollback waits for these, and one session must not fill the backlog of all."""


class Backlog:
    def __init__(self, max_bytes: int, wait_s: float = 60) -> None:
        self._max_bytes = max_bytes
        self._wait_s = wait_s
        self._held: list[tuple[str, int]] = []
        self._turn = asyncio.Lock()
        self._left = asyncio.Event()

    @contextlib.asynccontextmanager
    async def place(self, session_id: str, size: int) -> AsyncIterator[None]:
        """Waits for room. One that is larger than the bound gets in when it is alone."""
        try:
            async with asyncio.timeout(self._wait_s):
                await self._enter(session_id, size)
        except TimeoutError:
            raise CheckpointError("too many earlier checkpoints are still being stored") from None
        try:
            yield
        finally:
            self._held.remove((session_id, size))
            self._left.set()
            self._left.clear()

    async def _enter(self, session_id: str, size: int) -> None:
        while sum(held == session_id for held, _ in self._held) >= _MAX_PER_SESSION:
            await self._left.wait()
        # In turn, so that small ones do not starve a large one.
        async with self._turn:
            while self._held and (
                len(self._held) >= _MAX_COUNT
                or sum(held for _, held in self._held) + size > self._max_bytes
            ):
                await self._left.wait()
            self._held.append((session_id, size))
