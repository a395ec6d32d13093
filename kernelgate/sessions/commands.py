"""Runs a session's commands one at a time, in the order in which they came."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from kernelgate.errors import Conflict
from kernelgate.tasks import Tasks, wait_briefly

T = TypeVar("T")

_WAIT_FOR_CELLS_S = 25


class CommandLoop:
    """A command runs to its end, even if whoever waits for it has gone."""

    def __init__(self, tasks: Tasks, is_busy: Callable[[], bool]) -> None:
        self._tasks = tasks
        self._is_busy = is_busy
        self._turns: dict[asyncio.Task[Any], asyncio.Event] = {}

    def __len__(self) -> int:
        return len(self._turns)

    def add(self, command: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        turn = asyncio.Event()

        async def in_turn() -> T:
            await turn.wait()
            return await command()

        task = self._tasks.start(in_turn())
        task.add_done_callback(self._advance)
        self._turns[task] = turn
        self._advance()
        return task

    async def run(self, command: Callable[[], Awaitable[T]]) -> T:
        return await asyncio.shield(self.add(command))

    async def run_unless_busy(self, command: Callable[[], Awaitable[T]]) -> T:
        """For a client's request, which is refused if cells keep it waiting."""
        task = self.add(command)
        turn = self._turns[task]
        while not await wait_briefly(turn, _WAIT_FOR_CELLS_S):
            if self._is_busy():
                task.cancel()
                raise Conflict("the session is running a cell. Wait for it, or interrupt it")
        return await asyncio.shield(task)

    def _advance(self, finished: asyncio.Task[Any] | None = None) -> None:
        if finished:
            del self._turns[finished]
        if self._turns:
            next(iter(self._turns.values())).set()
