"""Why a loop stops, and how to ask it to."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from kernelgate.errors import KernelgateError
from kernelgate.schemas.refine import StopReason

T = TypeVar("T")


class RefinementStop(KernelgateError):
    """Ends a refinement, with the reason and a message for the client."""

    def __init__(self, reason: StopReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class StopSignal:
    """Asks a loop to stop. Its task is never cancelled, since service calls must run to the end."""

    def __init__(self) -> None:
        self._stop: asyncio.Future[RefinementStop] = asyncio.get_running_loop().create_future()

    @property
    def is_set(self) -> bool:
        return self._stop.done()

    def set(self, reason: StopReason, message: str) -> None:
        if not self.is_set:
            self._stop.set_result(RefinementStop(reason, message))

    def raise_if_set(self) -> None:
        if self.is_set:
            raise self._stop.result()

    async def run_until_set(self, work: Coroutine[Any, Any, T]) -> T:
        """Awaits work that is safe to cancel. If the signal is set first, cancels it and raises."""
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self._stop]
        await asyncio.wait(either, return_when="FIRST_COMPLETED")
        if not task.done():
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            self.raise_if_set()
        return task.result()
