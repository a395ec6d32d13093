"""A session that is in use. It is the only writer of its state, one command at a time.

It caches nothing of the session's row, so it may be dropped whenever it is `dormant`.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sqlalchemy import Connection

from kernelgate.accounts import budgets
from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import Conflict, InternalError, NotFound, Refusal, StorageError, Unavailable
from kernelgate.executions.cell import Cell
from kernelgate.executions.output import Output
from kernelgate.executions.output_limit import OutputLimit
from kernelgate.executions.state import Stop
from kernelgate.kernels.kernel import Kernel, KernelMessage
from kernelgate.kernels.link import Death
from kernelgate.schemas.executions import RESTARTED, CellRequest, Status
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import EndReason
from kernelgate.sessions import purging, transactions
from kernelgate.sessions.commands import CommandLoop
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.workspace import Workspace
from kernelgate.sessions.kernel_manager import KernelManager, Started
from kernelgate.sessions.queue import WorkQueue
from kernelgate.sessions.rollback import Rollback
from kernelgate.sessions.state import Effect, Phase, Request, SessionState, Step
from kernelgate.store import sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.journal import Journal
from kernelgate.store.sessions import SessionRecord

T = TypeVar("T")

_LOOK_AGAIN_S = 0.05
_WORKING_CPU_S = 0.05
"""Between two polls. An idle sandbox uses a little too."""

log = logging.getLogger(__name__)


class LiveSession:
    def __init__(self, context: Context, record: SessionRecord, budget: BudgetRecord) -> None:
        self.id = record.id
        self.key_id = record.key_id
        self.used_at = time.monotonic()
        self.journal = Journal(context.store.db, context.tasks, record.id, context.on_events)
        self.meter = CpuMeter(self.journal, budget)
        self.files = Workspace(context, record.id, self.journal)
        self.queue = WorkQueue()
        self._context = context
        self._state = SessionState(ended=record.end_reason is not None)
        self._commands = CommandLoop(context.tasks, lambda: bool(self.queue))
        self._kernels = KernelManager(context, record.id, self.journal, self.meter, self.files)
        self._late = Output()
        self._late_limit = OutputLimit(self.journal, None)
        self._idle_save: asyncio.TimerHandle | None = None
        self._recorded_dirty = False
        self._traffic = 0

    @property
    def kernel(self) -> Kernel | None:
        return self._kernels.kernel

    @property
    def free(self) -> bool:
        return not self._commands

    @property
    def dormant(self) -> bool:
        return self.free and self.kernel is None and not self.journal.behind

    def submit(self, record: ExecutionRecord, options: CellRequest, request: Message) -> Cell:
        settings, store = self._context.settings, self._context.store
        cell = Cell(settings, store, self.journal, self.meter, record, options, request, self._late)
        self.queue.add(cell)
        self._commands.add(lambda: self._execute(cell))
        return cell

    async def send(self, message: Message) -> None:
        """A control or stdin message, which does not wait for the running cell."""
        self.used_at, self._late_limit = time.monotonic(), OutputLimit(self.journal, None)
        if message.channel == "stdin":
            if not ((cell := self.queue.running()) and cell.answer(message)):
                raise Conflict("no cell is waiting for input")
        elif self._state.reachable and self.kernel and self.kernel.alive:
            self.kernel.send(message)
        else:
            (await self._commands.run(self._wake)).send(message)

    async def open(self, started: Started | None = None) -> None:
        """Wake a new session, on this kernel unless a cell of its conversation came first."""

        async def adopt() -> None:
            if started and self._state.phase is Phase.ASLEEP:
                await self._start(lambda: self._kernels.adopt_fresh(started))
            elif started:
                await started.kernel.stop()
            else:
                await self._wake()

        await self._commands.run(adopt)

    async def change_limits(self, change: Callable[[Connection], Limits]) -> None:
        await self._kernels.change_limits(change)

    async def restart(self) -> None:
        async def restart() -> None:
            await self._context.store.db.read(budgets.require_open, self.id)
            await self._save_for("restart")
            await self.journal.commit(
                lambda db: transactions.fall_back_to(db, self.id, None, RESTARTED)
            )
            await self._stop_kernel()
            await self._wake()

        why = Stop("interrupted", "Interrupted", "The session was restarted.")
        self.queue.stop_all(why, Conflict("the session was restarted before its turn"))
        await self._commands.run(restart)

    async def with_checkpoint(self, then: Callable[[str | None], Awaitable[T]]) -> T:
        """Save the present state, and run `then` in it, with the reason if it was not saved."""

        async def checkpoint() -> T:
            problem = await self._save_for("checkpoint")
            await self.journal.flush()
            return await then(problem)

        self.used_at = time.monotonic()
        return await self._commands.run_unless_busy(checkpoint)

    async def roll_back(
        self, version: int, replay: bool, slot: contextlib.AbstractAsyncContextManager[None]
    ) -> None:
        """`slot` is held while it starts a sandbox, and not while it waits for its turn."""
        rollback = Rollback(
            self._context,
            self.id,
            self.journal,
            self.meter,
            self._kernels,
            self.files,
            version,
            replay,
        )

        async def go() -> None:
            await self._context.store.db.read(budgets.require_open, self.id)
            # What is left behind stays reachable.
            await self._save_for("rollback")
            self._state.on_replay()
            try:
                async with slot:
                    await rollback.run()
            except BaseException:
                self._state.on_done()
                raise
            self._late.take_streams()
            self._take_over(
                restored=rollback.route.checkpoint is not None, replayed=bool(rollback.route.cells)
            )
            await self._save_for("rollback")

        with self.queue.holding(rollback):
            await self._commands.run_unless_busy(go)

    async def hibernate(self) -> str | None:
        """For a client. Gives the reason if the state cannot be saved, and the kernel stays."""
        return await self._commands.run_unless_busy(lambda: self._hibernate(force=False))

    def hibernate_soon(self, *, force: bool) -> asyncio.Task[str | None]:
        """For the server's own reasons, once the cells ahead have run."""
        return self._commands.add(lambda: self._hibernate(force=force))

    def suspend(self, refusal: Refusal) -> None:
        """Its key's code must not run now."""
        why = Stop("interrupted", "Stopped", f"The cell was stopped: {refusal}.")
        self.queue.stop_all(why, refusal)

    async def shut_down(self) -> None:
        """Let cells finish for a while, stop the rest, and hibernate."""
        await self.queue.drain(
            self._context.store.lease.at_shutdown(), self._context.settings.drain_s
        )
        await self._commands.run(lambda: self._hibernate(force=True))

    async def end(self, reason: EndReason, *, purge: bool = False) -> None:
        async def end() -> None:
            with contextlib.suppress(NotFound):
                await self._record_end(forced)
                if purge:
                    await self._kernels.stored()
                    await self._stop_kernel()
                    await self.journal.flush()
                    await purging.purge(self._context.store, self.id)
                elif self._state.ended:
                    await self._hibernate(force=True)

        forced = reason if reason in ("deleted", "operator") else None
        # The cell that takes the last iteration, here or in a sibling, runs to its end.
        if reason != "iterations":
            status: Status = "interrupted" if forced else "timeout"
            why = Stop(status, "SessionEnded", f"The session ended: {budgets.END_REASONS[reason]}.")
            self.queue.stop_all(why, budgets.ended(self.id, reason))
        await self._commands.run(end)

    def poll(self) -> None:
        """Called a few times a second, to notice what the kernel does between commands."""
        if not (self.free and (kernel := self.kernel)):
            return
        traffic, self._traffic = self._traffic, kernel.traffic
        if self.meter.read(kernel) > _WORKING_CPU_S or self._traffic > traffic:
            self._on_change()
        self.meter.charge()
        if not kernel.alive or time.monotonic() - self.used_at >= self.meter.budget.idle_s:
            self.hibernate_soon(force=False)

    async def _execute(self, cell: Cell) -> None:
        self._late_limit = OutputLimit(self.journal, None)
        try:
            if cell.take_turn():
                with self._context.policy.cell_running():
                    await self._run(cell)
        except Exception as error:
            cell.fail(_as_refusal(error, cell))
            await self._record_death()
        stored = cell.store()
        try:
            await self.journal.try_flush()
            self.queue.abort_followers(cell)
            # Readers stop at `session_ended`, so queued cells are refused before it.
            if self.meter.budget.spent() and len(self.queue) == 1:
                await self._record_end(None)
        finally:
            self.queue.finish(cell, stored)
            self.used_at = time.monotonic()
        if self._state.ended:
            await self._hibernate(force=True)
        elif self._context.policy.delay_s(self._state) == 0:
            await self._save()
        self._save_when_idle(self._context.policy.delay_s(self._state))

    async def _run(self, cell: Cell) -> None:
        state = self._state
        effect: Effect = (
            "none" if cell.state.request.only_asks else "hidden" if cell.hidden else "version"
        )
        kernel = await self._wake()
        if effect != "none" and not kernel.interruptible and state.unattempted != "none":
            # The only way to stop this cell will be to kill the kernel.
            await self._save()
            kernel = await self._wake()
        state.on_execute(effect)
        try:
            if effect == "hidden":
                self._record_dirty()
            await cell.run(kernel)
        finally:
            work_s = self._context.policy.work_s(cell.duration_s, cell.cpu_s)
            state.on_done(work_s if effect != "none" else 0)
        if not cell.state.sent:
            return
        files = await self._kernels.collect_files()
        ending = await cell.conclude(files.changed, files.warnings)
        if ending.kernel_died:
            # Go back at once, so that the reply can say what that came to.
            if await self._record_death():
                with contextlib.suppress(Refusal, StorageError):
                    await self._wake()
        elif cell.options.checkpoint and (problem := await self._save_for("checkpoint")):
            ending.outcome.warnings.append(f"No checkpoint was taken: {problem}.")

    async def _wake(self) -> Kernel:
        await self._record_death()
        if self._state.ended:
            await self._context.store.db.read(budgets.require_open, self.id)
        if self.kernel is None:
            await self._start(self._kernels.wake)
        assert self.kernel
        return self.kernel

    async def _start(self, start: Callable[[], Awaitable[bool]]) -> None:
        self._state.on_start()
        try:
            restored = await start()
        except BaseException:
            self._state.on_done()
            raise
        self._take_over(restored=restored)

    def _take_over(self, *, restored: bool, replayed: bool = False) -> None:
        assert self.kernel
        self._state.on_kernel(restored=restored, replayed=replayed)
        self.used_at, self._traffic = time.monotonic(), 0
        self._record_dirty()
        self.kernel.listen(self._on_message)

    async def _record_death(self) -> bool:
        """If the kernel has died, record the loss. Gives whether a checkpoint is left."""
        if not (self.kernel and (death := self.kernel.death)):
            return False
        self._state.on_death()
        await self._stop_kernel()
        return await self._record_loss(death.detail)

    async def _record_loss(self, cause: str) -> bool:
        await self._kernels.stored()
        change = self.journal.record(lambda db: transactions.fall_back(db, self.id, cause))
        await self.journal.try_flush()
        return bool(change.done() and (result := change.result()) and result.restored_from)

    async def _stop_kernel(self) -> None:
        if self.kernel:
            await self._kernels.stop()
            self._state.on_release()
        self.meter.charge(in_full=True)

    async def _save_for(self, request: Request, *, last: bool = False) -> str | None:
        """Store all of the state that the request needs. Gives the reason if that failed."""
        await self._kernels.stored()
        await self._record_death()
        if self._state.next_step(request) is not Step.SAVE:
            return None
        await self._save(last=last)
        return await self._kernels.stored()

    async def _save(self, *, last: bool = False) -> None:
        """The kernel is free when this returns, and its checkpoint on the way to the store.

        A `last` one stays silenced and is killed once that is there. Whatever it printed or sent
        after the moment that it will wake from, it would print or send again.
        """

        def on_stored(storing: asyncio.Future[str | None]) -> None:
            if not storing.cancelled() and storing.result() is None:
                self._state.on_stored(mark)
                self._record_dirty()

        self._state.on_save(last=last)
        try:
            async with self._kernels.frozen() as storing:
                mark = self._state.on_frozen()
                storing.add_done_callback(on_stored)
                if last and self.kernel and await self._kernels.stored() is None:
                    self.kernel.kill(Death("stopped", "the kernel was stopped"))
        finally:
            self._state.on_done()

    def _save_when_idle(self, delay_s: float | None) -> None:
        async def save() -> None:
            if not self.queue and self._context.policy.delay_s(self._state) is not None:
                await self._save()

        def when_idle() -> None:
            # Waiting for room as a command would hold up the next cell.
            if self.free and not self._context.checkpoints.busy:
                self._context.checkpoints.expect(self._commands.add(save))
            elif self.kernel and not self.queue:
                self._save_when_idle(_LOOK_AGAIN_S)

        if self._idle_save:
            self._idle_save.cancel()
        if delay_s is not None:
            self._idle_save = asyncio.get_running_loop().call_later(delay_s, when_idle)

    async def _hibernate(self, *, force: bool) -> str | None:
        problem = await self._save_for("shutdown", last=True)
        self.used_at = time.monotonic()
        if problem and not force and self.kernel and self.kernel.alive:
            return problem
        await self._stop_kernel()
        if problem:
            await self._record_loss(f"it had to stop, and no checkpoint could be taken ({problem})")
        if late := self._late.take_streams():
            self.journal.record(lambda db: transactions.keep_late_output(db, self.id, late))
        await self.journal.try_flush()
        return None

    async def _record_end(self, forced: EndReason | None) -> None:
        if await self.journal.commit(
            lambda db: transactions.end(db, self.id, forced), transactions.announce_end
        ):
            self._state.on_end()

    def _on_message(self, received: KernelMessage) -> None:
        message = received.message
        if cell := self.queue.running():
            cell.on_message(received)
        elif not self._state.ended:
            if message.channel == "iopub" and message.type != "status":
                self._on_change()
            self._late_limit.add(received)
            if message.type == "stream":
                self._late.add(message)

    def _on_change(self) -> None:
        self._state.on_change()
        self._record_dirty()

    def _record_dirty(self) -> None:
        """Keep a mark in the store of changes that made no version, in case the server dies."""
        dirty = self._state.has_unversioned_changes
        if dirty != self._recorded_dirty:
            self._recorded_dirty = dirty
            self.journal.record(lambda db: sessions.change(db, self.id, dirty=dirty))


def _as_refusal(error: Exception, cell: Cell) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, StorageError):
        log.error("execution %s failed: %s", cell.record.id, error)
        return Unavailable("the server cannot use its storage")
    log.error("execution %s failed", cell.record.id, exc_info=error)
    return InternalError("the server failed")
