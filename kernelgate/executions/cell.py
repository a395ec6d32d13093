"""One execution, from the queue to the record."""

import asyncio
import contextlib
import logging
import time

from sqlalchemy import Connection

from kernelgate import metrics
from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import (
    Aborted,
    InternalError,
    Moved,
    NotFound,
    Refusal,
    StorageError,
    Unavailable,
)
from kernelgate.executions import artifacts
from kernelgate.executions.closing import last_words
from kernelgate.executions.output import Output
from kernelgate.executions.output_limit import OutputLimit
from kernelgate.executions.runner import INTERRUPTED, Cell
from kernelgate.feedback.render import describe_change
from kernelgate.kernels.kernel import Kernel, KernelMessage
from kernelgate.schemas.executions import (
    CellError,
    CellRequest,
    Execution,
    StateChange,
)
from kernelgate.schemas.messages import Message
from kernelgate.sessions import ledger, views
from kernelgate.sessions.context import Context
from kernelgate.sessions.kernel_manager import KernelManager
from kernelgate.sessions.ledger import Ending
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.journal import Journal

_STORE_ATTEMPTS = 5

log = logging.getLogger(__name__)


class Job:
    def __init__(
        self,
        context: Context,
        events: Journal,
        keeper: KernelManager,
        meter: CpuMeter,
        record: ExecutionRecord,
        options: CellRequest,
        request: Message,
    ) -> None:
        self.record = record
        self.cell = Cell(request, record.timeout_s)
        self.version: int | None = None
        self.begun = False
        self.listening = False
        """Whether the kernel's messages are this execution's."""
        self.refusal: Refusal | None = None
        """Why it did not run, or will not."""
        self.result: Execution | None = None
        self.ended_at = 0.0
        """Just before any client could learn of it, through this process or a gateway."""
        self.finished = asyncio.Event()
        self._context = context
        self._events = events
        self._keeper = keeper
        self._meter = meter
        self._options = options
        self._allowance = OutputLimit(events, record.id)
        self._state_change: StateChange | None = None
        self._last_words: dict[str, KernelMessage] = {}
        """The kernel's reply and `idle`. Whoever sees them must find the cell in the record."""
        self._said_error = False

    def view(self, queued_behind: str | None) -> Execution:
        if self.result:
            return self.result
        outcome = ledger.with_state(self.cell.output.summary(), self._state_change)
        outcome.iterations_left = self._meter.budget.iterations_left
        outcome.duration_ms = round(1000 * self.cell.duration_s)
        return views.unfinished(
            self.record,
            self.version,
            outcome,
            begun=self.begun,
            queued_behind=queued_behind,
            feedback_chars=self._context.settings.feedback_chars,
        )

    def hear(self, heard: KernelMessage) -> None:
        cell, message = self.cell, heard.message
        cell.hear(heard)
        mine = message.parent_id == cell.request.id
        if mine and (message.type == "error" or message is cell.reply):
            heard = self._explained(heard)
            self._said_error |= message.type == "error"
        if mine and (message is cell.reply or (message.type == "status" and cell.idle)):
            self._last_words[message.channel] = heard
        elif not self._allowance.hear(heard):
            cell.output.cut = True
        if mine and message.type == "execute_input":
            self._announce_state()
        if cell.over:
            self.listening = False

    def _explained(self, heard: KernelMessage) -> KernelMessage:
        """To a kernel, every limit is an interrupt. Many clients read only the first error."""
        why, content = self.cell.stopped, heard.message.content
        if why is None or why is INTERRUPTED or "ename" not in content:
            return heard
        lines = content.get("traceback")
        lines = [*(lines if isinstance(lines, list) else ()), f"{why.name}: {why.message}"]
        content = {**content, "ename": why.name, "evalue": why.message, "traceback": lines}
        return heard._replace(message=heard.message.model_copy(update={"content": content}))

    def _announce_state(self) -> None:
        """Ahead of the cell's output, unless the user asked for the loss."""
        change = self._state_change
        if change and change.cause != ledger.RESTARTED:
            content = {**change.model_dump(), "message": describe_change(change)}
            notice = Message.make("service", "state_changed", content, self.cell.request.header)
            self._events.append(self.record.id, notice)

    async def run(self, late: Output) -> None:
        """Needs the turn. `late` is what was printed since the last cell, and joins this one."""
        try:
            with self._context.crowd.joined():
                ending = await self._attempt(late)
        except Exception as error:
            self.listening = False
            if isinstance(error, Moved):
                return
            ending = await self._failed(error)
        await self._commit(ending)

    async def _attempt(self, late: Output) -> Ending:
        keeper, meter = self._keeper, self._meter
        kernel = await self._ready_kernel()
        meter.read(kernel)
        db = self._context.store.db
        begun = await db.write(ledger.begin, self.record, self._options.snippet, meter.take())
        self.begun, self.version, meter.budget = True, begun.version, begun.budget
        metrics.queue_seconds.observe(time.time() - self.record.created_at)
        if self.version:
            self._state_change = begun.session.state_change
            for texts in (begun.session.late_output or {}, late.take_streams()):
                self.cell.output.add_streams(texts)

        cpu_before_s, self.listening = meter.total_s, True
        await self.cell.run(kernel, meter, self._context.settings.interrupt_grace_s)
        self.listening = False
        cpu_s = meter.total_s - cpu_before_s
        keeper.stirred = True
        if self.version:
            work_s = self._context.crowd.work_s(self.cell.duration_s, cpu_s)
            keeper.unsaved_s = (keeper.unsaved_s or 0) + work_s
        async with keeper.workspace.locked():
            files = await keeper.workspace.collect(report=True)
        status, error = self.cell.verdict(kernel.link.death)
        outcome = self.cell.output.summary(error)
        outcome.duration_ms, outcome.cpu_ms = (
            round(1000 * self.cell.duration_s),
            round(1000 * cpu_s),
        )
        outcome.peak_memory_mb = round(kernel.link.peak_bytes / 2**20, 1)
        outcome.warnings = files.warnings

        if not kernel.alive:
            self._state_change = await keeper.recover()
        elif self._options.checkpoint:
            await keeper.save()
            if problem := await keeper.settled():
                outcome.warnings.append(f"No checkpoint was taken: {problem}.")
        ending = Ending(status, self.version, ledger.with_state(outcome, self._state_change))
        ending.artifacts = await artifacts.collect(
            self._context.store, self.cell.output, files.changed, ending.outcome
        )
        return ending

    async def _ready_kernel(self) -> Kernel:
        keeper = self._keeper
        if self.refusal:
            raise self.refusal
        runs_code = self.cell.request.type == "execute_request"
        if (
            runs_code
            and keeper.unsaved_s is not None
            and not keeper.language.traits.kernel.interruptible
        ):
            # The only way to stop this cell will be to kill the kernel.
            await keeper.save()
        if not keeper.awake:
            await self._context.store.db.read(ledger.open_session, self.record.session_id)
        kernel = await keeper.wake()
        if self.refusal:
            raise self.refusal
        return kernel

    async def _failed(self, error: Exception) -> Ending:
        if isinstance(error, StorageError):
            log.error("execution %s failed: %s", self.record.id, error)
        elif not isinstance(error, Refusal):
            log.error("execution %s failed", self.record.id, exc_info=error)
        if not self.begun:
            self.refusal = (
                error if isinstance(error, Refusal) else InternalError("the server failed")
            )
            ours = isinstance(self.refusal, Unavailable | InternalError)
            ending = ledger.not_run("lost" if ours else "interrupted", str(self.refusal))
            ending.refusal = self.refusal.dump()
            return ending
        if self._keeper.kernel:
            await self._keeper.kernel.link.stop("the server failed while it ran a cell")
        with contextlib.suppress(StorageError):
            self._state_change = await self._keeper.bury() or self._state_change
        lost = CellError(name="Lost", message="The server failed. The cell may have run in full.")
        outcome = ledger.with_state(self.cell.output.summary(lost), self._state_change)
        return Ending("lost", self.version, outcome)

    async def _commit(self, ending: Ending) -> None:
        self.ended_at = time.time()
        self._allowance.release_tails(self.cell.request.header)
        aborted = isinstance(self.refusal, Aborted)
        for message in last_words(self.cell, ending, aborted=aborted, said_error=self._said_error):
            self._events.append(self.record.id, message)
        for channel in ("shell", "iopub"):
            if channel in self._last_words:
                self._allowance.hear(self._last_words[channel])
        cpu_s, settings = self._meter.take(), self._context.settings

        def finish(db: Connection) -> Execution:
            view, self._meter.budget = ledger.finish(db, self.record, ending, cpu_s, settings)
            return view

        for attempt in range(1, _STORE_ATTEMPTS + 1):
            try:
                self.result = await self._events.commit(
                    finish, lambda view: [] if self.record.hidden else [ledger.done(view)]
                )
                metrics.ended("cell", ending.status, ending.outcome.duration_ms)
                return
            except NotFound as purged:
                self.refusal = purged
                return
            except StorageError as error:
                log.error("execution %s was not stored: %s", self.record.id, error)
                await asyncio.sleep(0.2 * attempt)
        self.refusal = Unavailable("the cell may have run, but the server could not store it")
