"""A session that is in use: its queue, its turn, and where its kernel's messages go.

It caches nothing of the session's row, so it may be dropped whenever it holds no kernel and
nobody is using it.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import Aborted, Conflict, Moved, NotFound, Refusal, Unavailable
from kernelgate.executions.cell import Job
from kernelgate.executions.output import Output
from kernelgate.executions.output_limit import OutputLimit
from kernelgate.executions.runner import Stop
from kernelgate.kernels.kernel import KernelMessage
from kernelgate.schemas.executions import CellRequest, Status
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import EndReason
from kernelgate.sessions import ledger, purging, views
from kernelgate.sessions.context import Context
from kernelgate.sessions.kernel_manager import KernelManager
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.journal import Journal
from kernelgate.store.sessions import SessionRecord
from kernelgate.tasks import wait_briefly

_WAIT_FOR_TURN_S = 25
_LOOK_AGAIN_S = 0.05


class LiveSession:
    def __init__(self, context: Context, record: SessionRecord, budget: BudgetRecord) -> None:
        self.id = record.id
        self.key_id = record.key_id
        self.jobs: list[Job] = []
        """The running one, then those that are queued."""
        self.used_at = time.monotonic()
        self.events = Journal(context.store.db, context.tasks, record.id, context.on_news)
        self.meter = CpuMeter(context.store.db, budget)
        language = context.languages.with_kernel(record.language)
        self.keeper = KernelManager(
            context, record.id, language, self.meter, self._hear, self.events
        )
        self._context = context
        self._db = context.store.db
        self._turn = asyncio.Lock()
        self._falling_asleep = asyncio.Lock()
        self._late = Output()
        self._between_cells = OutputLimit(self.events, None)
        self._protecting: asyncio.TimerHandle | None = None
        self._failure: tuple[object, float] = (None, 0)
        """Whose cell last failed under `stop_on_error`, and when."""

    @property
    def activity(self) -> views.Activity:
        if any(job.result is None for job in self.jobs):
            return "busy"
        return "idle" if self.keeper.awake else "hibernated"

    @property
    def free(self) -> bool:
        return not self.jobs and not self._turn.locked()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a client's request, which is refused if cells keep it waiting."""
        while not await self._acquire_within(_WAIT_FOR_TURN_S):
            if self.jobs:
                raise Conflict("the session is running a cell. Wait for it, or interrupt it")
        try:
            yield
        finally:
            self.used_at = time.monotonic()
            self._turn.release()

    def submit(self, record: ExecutionRecord, options: CellRequest, request: Message) -> Job:
        job = Job(self._context, self.events, self.keeper, self.meter, record, options, request)
        self._abort_if_behind_failure(job)
        self.jobs.append(job)
        self._context.tasks.start(self._run(job))
        return job

    async def send(self, message: Message) -> None:
        cell = self.jobs[0].cell if self.jobs else None
        if message.channel == "stdin":
            if cell is None or cell.prompt is None or cell.over:
                raise Conflict("no cell is waiting for input")
            message.parent_header, cell.prompt = message.parent_header or cell.prompt.header, None
        else:
            await self._rouse()
        self.used_at, self.keeper.stirred = time.monotonic(), True
        self._between_cells = OutputLimit(self.events, None)
        if self.keeper.kernel:
            self.keeper.kernel.send(message)

    async def _rouse(self) -> None:
        """A kernel that is falling asleep would take a message and never answer."""
        async with self._falling_asleep:
            if self.keeper.awake:
                return
        async with self._turn:
            await self._db.read(ledger.open_session, self.id)
            await self.keeper.wake()

    async def interrupt(self, why: Stop) -> None:
        """Stop the running cell, and wait until it has stopped."""
        if self.jobs:
            job = self.jobs[0]
            job.cell.stop(why)
            await wait_briefly(job.finished, self._context.settings.interrupt_grace_s + 10)

    def clear_queue(self, refusal: Refusal, why: Stop) -> None:
        for job in self.jobs:
            job.cell.stop(why)
            if not job.begun:
                job.refusal = refusal

    async def drain(self) -> None:
        """Let cells finish for a while, stop the rest, and hibernate."""
        refusal = Unavailable("the server is shutting down")
        if self._context.store.lease.worker_id:
            # What has not begun stays in the cluster's queue.
            refusal = Moved("the worker is shutting down")
            for job in self.jobs:
                job.refusal = job.refusal or (None if job.begun else refusal)
        if self.jobs:
            await wait_briefly(self.jobs[-1].finished, self._context.settings.drain_s)
        self.clear_queue(refusal, Stop("interrupted", "Interrupted", "The server shut down."))
        await self.rest(at_any_cost=True)

    async def restart(self) -> None:
        why = Stop("interrupted", "Interrupted", "The session was restarted.")
        self.clear_queue(Conflict("the session was restarted before the cell's turn"), why)
        async with self._turn:
            await self._db.read(ledger.open_session, self.id)
            await self.keeper.protect()
            await self.keeper.release()
            await self._db.write(ledger.fall_back, self.id, ledger.RESTARTED, usable=False)
            await self.keeper.wake()
            self.used_at = time.monotonic()

    async def hibernate(self, *, at_any_cost: bool) -> str | None:
        """Needs the turn. Gives the reason if the state cannot be saved and the kernel stays."""
        keeper = self.keeper
        async with self._falling_asleep:
            if problem := await keeper.retire():
                if keeper.awake and not at_any_cost:
                    return problem
                await keeper.release()
                if keeper.has_state:
                    cause = f"it had to stop, and no checkpoint could be taken ({problem})"
                    await self._db.write(ledger.fall_back, self.id, cause)
        await self.meter.settle(in_full=True)
        if late := self._late.take_streams():
            await self._db.write(ledger.keep_late_output, self.id, late)
        await self.events.flush()
        return None

    async def rest(self, *, at_any_cost: bool) -> None:
        """Hibernate for the server's own reasons, once the cells ahead have run."""
        async with self._turn:
            await self.hibernate(at_any_cost=at_any_cost)
            self.used_at = time.monotonic()

    async def end(self, reason: EndReason, *, purge: bool = False) -> None:
        # The cell that takes the last iteration, here or in a sibling, runs to its end.
        forced = reason if reason in ("deleted", "operator") else None
        if reason != "iterations":
            status: Status = "interrupted" if forced else "timeout"
            why = Stop(status, "SessionEnded", f"The session ended: {views.END_REASONS[reason]}.")
            self.clear_queue(views.ended(self.id, reason), why)
        async with self._turn:
            with contextlib.suppress(NotFound):
                await self._end(forced, purge=purge)

    async def _end(self, forced: EndReason | None = None, *, purge: bool = False) -> None:
        if await self.events.commit(
            lambda db: ledger.end(db, self.id, forced),
            lambda reason: [ledger.session_ended(reason)] if reason else [],
        ):
            if self.keeper.kernel:
                self.keeper.kernel.listen(None)
            if not purge:
                await self.hibernate(at_any_cost=True)
        if purge:
            await self.keeper.settled()
            await self.keeper.release()
            await self.meter.settle(in_full=True)
            await self.events.flush()
            await purging.purge(self._context.store, self.id)

    async def _run(self, job: Job) -> None:
        try:
            async with self._turn:
                if self._protecting:
                    self._protecting.cancel()
                self._between_cells = OutputLimit(self.events, None)
                try:
                    await job.run(self._late)
                    self._abort_followers(job)
                    # Readers stop at `session_ended`, so queued cells are refused before it.
                    if self.meter.budget.spent() and len(self.jobs) == 1:
                        await self._end()
                finally:
                    self.jobs.remove(job)
                    self.used_at = time.monotonic()
                    job.finished.set()
                settings = self._context.settings.checkpoints
                if (self.keeper.unsaved_s or 0) >= settings.after_work_s:
                    await self.keeper.save()
                self._protect_after(self._context.crowd.idle_s(settings.after_idle_s))
        finally:
            job.finished.set()

    def _abort_followers(self, job: Job) -> None:
        """Jupyter's `stop_on_error`. The kernel cannot honour it, since the queue is ours."""
        request = job.cell.request
        failed = job.version and job.result and job.result.status != "ok"
        if failed and request.content.get("stop_on_error", True):
            self._failure = (request.header.get("session"), job.ended_at)
            for other in self.jobs[1:]:
                self._abort_if_behind_failure(other)

    def _abort_if_behind_failure(self, job: Job) -> None:
        """A cell that was sent before the failure may reach the queue only after it."""
        (client, failed_at), request = self._failure, job.cell.request
        sent_before = request.metadata.get("received_at", failed_at) < failed_at
        if sent_before and request.header.get("session") == client and not job.record.hidden:
            job.refusal = job.refusal or Aborted("the cell before it failed")

    def _protect_after(self, delay_s: float) -> None:
        def protect() -> None:
            if self.keeper.awake and self.keeper.unsaved_s is not None and not self.jobs:
                # Waiting for the vault with the turn in hand would hold up the next cell.
                if self._context.vault.busy or not self.free:
                    self._protect_after(_LOOK_AGAIN_S)
                else:
                    self._context.tasks.start(self._protect())

        if self._context.settings.checkpoints.enabled:
            self._protecting = asyncio.get_running_loop().call_later(delay_s, protect)

    async def _protect(self) -> None:
        async with self._turn:
            await self.keeper.settled()
            if self._context.vault.busy:
                self._protect_after(_LOOK_AGAIN_S)
            elif self.keeper.unsaved_s is not None and not self.jobs:
                await self.keeper.save()

    async def _acquire_within(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                return await self._turn.acquire()
        except TimeoutError:
            return False

    def _hear(self, heard: KernelMessage) -> None:
        if self.jobs and self.jobs[0].listening:
            self.jobs[0].hear(heard)
            return
        self.keeper.stirred = True
        self._between_cells.hear(heard)
        if heard.message.type == "stream":
            self._late.add(heard.message)
