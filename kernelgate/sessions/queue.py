"""The cells and rollbacks that a session has accepted, and which of them a stop reaches."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from kernelgate.errors import Aborted, Moved, Refusal
from kernelgate.executions.cell import Cell
from kernelgate.executions.state import INTERRUPTED, Stop
from kernelgate.sessions.rollback import Rollback
from kernelgate.sessions.tries import TryRunner
from kernelgate.tasks import wait_briefly

Work = Cell | TryRunner | Rollback


class WorkQueue:
    """In the order of their turns. A cell stays until its end is stored."""

    def __init__(self) -> None:
        self._work: list[Work] = []
        self.closed: Refusal | None = None
        self._failure: tuple[object, float] = (None, 0)
        """Whose cell last failed under `stop_on_error`, and when."""

    def __len__(self) -> int:
        return len(self._work)

    @property
    def cells(self) -> list[Cell | TryRunner]:
        return [work for work in self._work if not isinstance(work, Rollback)]

    @property
    def busy(self) -> bool:
        return any(
            not isinstance(work, Rollback) or not (work.hidden or work.over) for work in self._work
        )

    @property
    def runs_code(self) -> bool:
        """Whether it holds a cell, a try or a replay. A plain rollback runs no code."""
        return any(not (isinstance(work, Rollback) and work.hidden) for work in self._work)

    def add(self, work: Work) -> None:
        if self.closed:
            work.refuse(self.closed)
        self._abort_if_behind_failure(work)
        self._work.append(work)

    def finish(self, cell: Cell | TryRunner, stored: asyncio.Future[Any]) -> None:
        def remove(_: object = None) -> None:
            self._work.remove(cell)
            cell.finished.set()

        if stored.done():
            remove()
        else:
            stored.add_done_callback(remove)

    @contextlib.contextmanager
    def holding(self, rollback: Rollback) -> Iterator[None]:
        self.add(rollback)
        try:
            yield
        finally:
            self._work.remove(rollback)
            rollback.finished.set()

    async def interrupt(self, wait_s: float) -> None:
        """Stop the first cell or replay, and any hidden request that is ahead of it."""
        last = None
        for last in (work for work in self._work if not work.over):
            last.stop(INTERRUPTED)
            if not last.hidden:
                break
        if last:
            await wait_briefly(last.finished, wait_s)

    def stop_all(self, why: Stop, refusal: Refusal) -> None:
        for work in self._work:
            work.refuse(refusal)
            work.stop(why)

    def close(self, refusal: Refusal) -> None:
        """Refuse all that comes from now on."""
        self.closed = refusal

    async def drain(self, refusal: Refusal, wait_s: float) -> None:
        """What is here gets that long, and is then stopped."""
        self.close(refusal)
        if isinstance(refusal, Moved):
            for work in self._work:
                work.refuse(refusal)
        if self._work:
            await wait_briefly(self._work[-1].finished, wait_s)
        self.stop_all(Stop("interrupted", "Interrupted", "The server shut down."), refusal)

    def abort_followers(self, cell: Cell | TryRunner) -> None:
        """Jupyter's `stop_on_error`. The kernel cannot honour it, since the queue is ours."""
        if not isinstance(cell, Cell):
            return
        request = cell.state.request
        failed = (
            not cell.hidden
            and not cell.state.refusal
            and cell.ending
            and cell.ending.status != "ok"
        )
        if failed and request.content.get("stop_on_error", True):
            self._failure = (request.header.get("session"), cell.ended_at)
            for other in self._work:
                self._abort_if_behind_failure(other)

    def _abort_if_behind_failure(self, work: Work) -> None:
        """A cell that was sent before the failure may reach the queue only after it."""
        if isinstance(work, Cell) and not work.hidden:
            (client, failed_at), request = self._failure, work.state.request
            sent_before = request.metadata.get("received_at", failed_at) < failed_at
            if sent_before and request.header.get("session") == client:
                work.refuse(Aborted("the cell before it failed"))
