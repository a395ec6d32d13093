"""Stores the start and the end of a session's executions."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from sqlalchemy import Connection

from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import InternalError, Moved, Refusal, StorageError
from kernelgate.executions import transactions
from kernelgate.executions.transactions import Begun, Ending, VersionPlace
from kernelgate.schemas.executions import Execution
from kernelgate.settings import Settings
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.session_journal import NewEvent, SessionJournal
from kernelgate.store.store import Store

log = logging.getLogger(__name__)


class Recorder:
    """Writes one session's cells, commands and tries, and keeps its meter's budget up to date."""

    def __init__(
        self, settings: Settings, store: Store, journal: SessionJournal, meter: CpuMeter
    ) -> None:
        self.settings = settings
        self.store = store
        self.journal = journal
        self.meter = meter

    def begin(
        self,
        db: Connection,
        record: ExecutionRecord,
        snippet: str | None = None,
        place: VersionPlace | None = None,
    ) -> Begun:
        """Marks the execution as running. The caller commits this before any code is sent."""
        begun = transactions.begin(db, record, snippet, place)
        self.meter.set_budget_on_commit(db, begun.budget)
        return begun

    def finish(
        self,
        record: ExecutionRecord,
        ending: Ending,
        announce: Callable[[Execution], Sequence[NewEvent]],
    ) -> asyncio.Future[Execution | None]:
        """Stores the ending and charges the CPU time. While the store fails, the result waits.

        An execution that was refused because its session is moving stays queued for another worker.
        """
        if isinstance(ending.refusal, Moved):
            left_queued: asyncio.Future[Execution | None] = asyncio.Future()
            left_queued.set_result(None)
            return left_queued
        cpu_s = self.meter.take_uncharged()

        def finish(db: Connection, ending: Ending) -> Execution:
            self.store.lease.finish_cell(db, record.id)
            view, budget = transactions.finish(db, record, ending, cpu_s, self.settings)
            self.meter.set_budget_on_commit(db, budget)
            return view

        return self.journal.record(
            lambda db: finish(db, ending),
            announce,
            instead=lambda db: finish(db, ending.as_unstorable()),
        )


def as_refusal(error: Exception, execution: ExecutionRecord) -> Refusal:
    """Returns what a client may hear of an error that ended an execution, and logs the rest."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StorageError):
        log.error("execution %s failed: %s", execution.id, error)
        return error.refusal()
    log.error("execution %s failed", execution.id, exc_info=error)
    return InternalError("the server failed")
