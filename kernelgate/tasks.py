"""Background work on the event loop."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from kernelgate.errors import Refusal, StorageError

T = TypeVar("T")

_CANCEL_AGAIN_S = 10

log = logging.getLogger(__name__)


class Tasks:
    """Keeps tasks alive after whoever started them has gone, and logs those that fail.

    A refusal is no failure: it is for the client that waits for the task.
    """

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()
        self._closed = False

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        if self._closed:
            task.cancel()
        return task

    async def close(self) -> None:
        """Cancels all tasks, and also any that a timer or a callback starts later."""
        self._closed = True
        await self.cancel()

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # A library may swallow a cancellation, so it is repeated.
            await asyncio.wait(self._running, timeout=_CANCEL_AGAIN_S)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, Refusal):
            # The traceback adds nothing to a failure of the disk or the database.
            trace = None if isinstance(error, StorageError) else error
            log.error("background work failed: %s", error, exc_info=trace)


async def wait_briefly(event: asyncio.Event, seconds: float) -> bool:
    """Waits for the event for at most that long, and returns whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
