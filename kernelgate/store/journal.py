"""Ordered writes to the database that outlast a failure of the store."""

import asyncio
import collections
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from kernelgate.errors import LeaseLost, StorageError
from kernelgate.store.database import Database
from kernelgate.tasks import Tasks

T = TypeVar("T")

BATCH_S = 0.015
_RETRY_S = 1

log = logging.getLogger(__name__)


@dataclass
class Write:
    """One transaction that waits in a journal."""

    change: Callable[[Connection], Any]
    instead: Callable[[Connection], Any] | None = None
    stored: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    faults: int = 0
    """How often the write has failed for a reason other than a failure of the store."""
    attempt: asyncio.Future[Any] | None = None
    """The transaction under way. If its waiter is cancelled, the next flush takes it over."""


class Journal:
    """Makes each write of one session or run exactly once and in order, or names the failure.

    There are two kinds of write. Something that has already happened is `record`ed: it waits here
    for as long as the store fails. Something that may happen only once it is stored is
    `commit`ted: that fails unless every earlier write is stored too.
    """

    def __init__(self, db: Database, tasks: Tasks, owner: str) -> None:
        """`owner` names the session or the run in the log."""
        self._db = db
        self._tasks = tasks
        self._owner = owner
        self._backlog: collections.deque[Write] = collections.deque()
        self._timer: asyncio.TimerHandle | None = None
        self._writing = asyncio.Lock()

    @property
    def behind(self) -> bool:
        """Whether anything is waiting to be stored."""
        return bool(self._backlog)

    def record(
        self,
        change: Callable[[Connection], T],
        *,
        instead: Callable[[Connection], T] | None = None,
    ) -> asyncio.Future[T | None]:
        """Queues the change, and returns a future of its result.

        If `change` keeps raising an unexpected exception, `instead` is made in its place, and must
        tell the client so. If neither can be made, the result is None.
        """
        return self._enqueue(Write(change, instead))

    async def commit(self, change: Callable[[Connection], T]) -> T:
        """Makes the change now. After an error it was not made and never will be.

        A cancellation does not stop a transaction that has been handed to the database.
        """
        result: T = await self._commit(Write(change))
        return result

    async def flush(self) -> None:
        """Stores all that is waiting, or raises `StorageError`."""
        if self.behind:
            async with self._writing:
                await self._store_backlog()

    async def try_flush(self) -> None:
        """Like `flush`, but a failure is only logged. The writes are retried every second."""
        try:
            await self.flush()
        except StorageError as error:
            log.error("%s: writes wait for the store: %s", self._owner, error)

    def _enqueue(self, write: Write) -> asyncio.Future[Any]:
        self._backlog.append(write)
        self._schedule(BATCH_S)
        return write.stored

    async def _commit(self, write: Write) -> Any:
        async with self._writing:
            await self._store_backlog()
            return await asyncio.shield(self._submit(write))

    async def _store_backlog(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            while self._backlog:
                await self._store_first()
        except LeaseLost:
            # A lease never comes back, and the cluster has settled what was under way.
            raise
        except BaseException:
            self._schedule(_RETRY_S)
            raise

    async def _store_first(self) -> None:
        write, result = self._backlog[0], None
        write.attempt = write.attempt or self._submit(write)
        try:
            result = await asyncio.shield(write.attempt)
        except StorageError:
            write.attempt = None
            raise
        except Exception as error:
            if not await self._is_obsolete(error):
                log.exception("%s: a write failed", self._owner)
                if substitutes := self._substitutes(write):
                    self._backlog.popleft()
                    self._backlog.extendleft(reversed(substitutes))
                    return
        self._backlog.popleft()
        if not write.stored.cancelled():
            write.stored.set_result(result)

    def _submit(self, write: Write) -> asyncio.Future[Any]:
        return self._db.submit(write.change)

    async def _is_obsolete(self, error: Exception) -> bool:
        """Whether the error only shows that the write is no longer wanted."""
        return False

    def _substitutes(self, failed: Write) -> list[Write]:
        """Returns what to try after an unexpected exception: the write again, then `instead`."""
        again = replace(failed, faults=failed.faults + 1, attempt=None)
        if failed.faults == 0:
            return [again]
        if failed.faults == 1 and failed.instead:
            return [replace(again, change=failed.instead)]
        return []

    def _schedule(self, delay_s: float) -> None:
        """Flushes after the delay, unless a flush is already scheduled."""
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._flush_later)

    def _flush_later(self) -> None:
        self._timer = None
        self._tasks.start(self.try_flush())
