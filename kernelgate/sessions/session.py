"""A session that is in use, and its commands. They run one at a time, in order of arrival.

It may be dropped whenever it is `dormant`, since the store then has all that it knows.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sqlalchemy import Connection

from kernelgate.accounts import budgets
from kernelgate.errors import Conflict, NotFound, Refusal, StorageError
from kernelgate.executions.cell import Cell, as_refusal
from kernelgate.executions.state import Stop
from kernelgate.fairness import current_key
from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.executions import CellRequest, Status
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import EndReason
from kernelgate.sessions import purging, transactions
from kernelgate.sessions.checkpoints.saver import forecast
from kernelgate.sessions.commands import CommandLoop
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.kernel_manager import Started
from kernelgate.sessions.lifecycle import Lifecycle
from kernelgate.sessions.parts import Parts
from kernelgate.sessions.processes import SessionProcesses
from kernelgate.sessions.queue import WorkQueue
from kernelgate.sessions.rollback import Rollback, Target
from kernelgate.sessions.tries import TryRunner
from kernelgate.store import sessions, versions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.versions import PENDING

T = TypeVar("T")

_LOOK_AGAIN_S = 0.05


class LiveSession:
    def __init__(self, context: Context, record: SessionRecord, budget: BudgetRecord) -> None:
        self._parts = parts = Parts.make(context, record.id, budget)
        self.id = record.id
        self.key_id = record.key_id
        self.used_at = time.monotonic()
        self.journal, self.meter, self.files = parts.journal, parts.meter, parts.files
        self.queue = WorkQueue()
        self.forking = asyncio.Lock()
        """Held by a fork that may take its place by default, so that only one does."""
        self._context = context
        self._life = Lifecycle(parts, record)
        self._commands = CommandLoop(context.tasks, lambda: self.queue.runs_code)
        self.processes = SessionProcesses(
            parts, record.key_id, self._life, self._commands, self.queue
        )
        self._idle_save: asyncio.TimerHandle | None = None

    @property
    def kernel(self) -> Kernel | None:
        return self._life.kernel

    @property
    def free(self) -> bool:
        return not self._commands

    @property
    def dormant(self) -> bool:
        return self.free and not (self.kernel or self.journal.behind or self._parts.saver.pending)

    def submit(
        self, record: ExecutionRecord, options: CellRequest, request: Message
    ) -> Cell | TryRunner:
        work: Cell | TryRunner
        if record.kind == "try":
            work = TryRunner(self._parts, record, options.snippet)
        else:
            settings, store, late = self._context.settings, self._context.store, self._life.late
            work = Cell(settings, store, self.journal, self.meter, record, options, request, late)
        self.queue.add(work)
        self._commands.add(lambda: self._execute(work))
        return work

    async def send(self, message: Message) -> None:
        """A control or stdin message, which does not wait for the running cell."""
        life, self.used_at = self._life, time.monotonic()
        life.renew_late_limit()
        if message.channel == "stdin":
            if not (life.cell and life.cell.answer(message)):
                raise Conflict("no cell is waiting for input")
        elif life.state.reachable and self.kernel and self.kernel.alive:
            self.kernel.send(message)
        else:
            (await self._commands.run(life.wake)).send(message)

    async def reach(
        self, slot: Callable[[], contextlib.AbstractAsyncContextManager[None]]
    ) -> Kernel:
        """Its kernel, without waiting for any cell. `slot` is held while it is woken for this."""
        self.used_at = time.monotonic()
        while not (self._life.state.reachable and self.kernel and self.kernel.alive):
            if self.free:
                async with slot():
                    # A command that came meanwhile may be a long cell, which wakes it too.
                    if self.free:
                        await self._commands.run(self._life.wake)
                        self.used_at = time.monotonic()
            else:
                await asyncio.sleep(_LOOK_AGAIN_S)
        return self.kernel

    async def open(self, fresh: Started | None = None) -> None:
        """Give a new session that kernel, or else the one that it wakes with."""
        if fresh:
            await self._commands.run(lambda: self._life.adopt_fresh(fresh))
        else:
            await self._commands.run(self._life.wake)
        self.used_at = time.monotonic()

    async def change(self, change: Callable[[Connection], Limits]) -> None:
        await self._parts.kernels.change_limits(change)
        self.note(await self._context.store.db.read(sessions.get, self.id))

    async def restart(self) -> int | None:
        """Returns the version that was autosaved first, if any."""

        async def restart() -> int | None:
            session, _ = await self._context.store.db.read(budgets.require_open, self.id)
            self._life.undo = session.undo
            autosaved = await self._life.autosave()
            if session.undo != "off":
                await self._life.save_for("restart")
            await self._parts.saver.all_stored()
            await self.journal.commit(lambda db: transactions.restart(db, self.id))
            await self._life.store_files()
            await self._life.stop_kernel()
            await self._life.wake()
            self.used_at = time.monotonic()
            return autosaved

        why = Stop("interrupted", "Interrupted", "The session was restarted.")
        self.queue.stop_all(why, Conflict("the session was restarted before its turn"))
        return await self._commands.run(restart)

    async def with_checkpoint(self, then: Callable[[str | None], Awaitable[T]]) -> T:
        """Save the present state, and run `then` in it, with the reason if it was not saved."""

        async def checkpoint() -> T:
            problem = await self._life.save_for("checkpoint")
            await self._parts.saver.all_stored()
            await self.journal.flush()
            return await then(problem)

        self.used_at = time.monotonic()
        return await self._commands.run_unless_busy(checkpoint)

    async def roll_back(
        self,
        target: Target,
        replay: bool,
        slot: contextlib.AbstractAsyncContextManager[None],
        *,
        autosave: bool = True,
    ) -> Rollback:
        """`slot` is held while it starts a sandbox, and not while it waits for its turn."""
        rollback = Rollback(self._parts, target, replay)

        async def go() -> None:
            session, _ = await self._context.store.db.read(budgets.require_open, self.id)
            self._life.undo = session.undo
            await self._await_checkpoint(target)
            rollback.autosaved = await self._life.autosave() if autosave else None
            async with slot:
                await self._life.switch(rollback.run)
            if rollback.route.cells:
                await self._life.save_for("rollback")
            self.used_at = time.monotonic()

        with self.queue.holding(rollback):
            await self._commands.run_unless_busy(go)
        return rollback

    async def hibernate(self) -> str | None:
        """For a client. Gives the reason if the state cannot be saved, and the kernel stays."""
        return await self._commands.run_unless_busy(lambda: self._life.hibernate(force=False))

    def hibernate_soon(self, *, force: bool) -> asyncio.Task[str | None]:
        """For the server's own reasons, once the cells ahead have run."""
        self.used_at = time.monotonic()
        return self._commands.add(lambda: self._life.hibernate(force=force))

    def suspend(self, refusal: Refusal) -> None:
        """Its key's code must not run now."""
        why = Stop("interrupted", "Stopped", f"The cell was stopped: {refusal}.")
        self.queue.stop_all(why, refusal)

    async def shut_down(self) -> None:
        """Let cells finish for a while, stop the rest, and hibernate."""
        context = self._context
        await self.queue.drain(context.store.lease.at_shutdown(), context.settings.drain_s)
        await asyncio.shield(self.hibernate_soon(force=True))

    async def end(self, reason: EndReason, *, purge: bool = False, save: bool = True) -> None:
        async def end() -> None:
            with contextlib.suppress(NotFound):
                await self._life.record_end(forced)
                if purge:
                    await self._life.stop_kernel()
                    await self._parts.saver.all_stored()
                    await self._context.checkpoints.forget(self.id)
                    await self.journal.flush()
                    await purging.purge(self._context.store, self.id)
                elif self._life.state.ended:
                    await self._life.hibernate(force=True, save=save)

        forced = reason if reason in ("deleted", "operator") else None
        # The cell that takes the last iteration, here or in a sibling, runs to its end.
        if reason != "iterations":
            status: Status = "interrupted" if forced else "timeout"
            why = Stop(status, "SessionEnded", f"The session ended: {budgets.END_REASONS[reason]}.")
            self.queue.stop_all(why, budgets.ended(self.id, reason))
        await self._commands.run(end)

    def note(self, record: SessionRecord) -> None:
        """Is given its record by every request, which has read that anyway."""
        if record.file_group or record.environment or record.notices:
            self._life.changed_from_outside = True

    def catch_up_soon(self, record: SessionRecord) -> None:
        """For what runs between cells. A cell catches up by itself."""

        async def catch_up() -> None:
            with contextlib.suppress(Refusal, StorageError):
                await self._life.catch_up(record)

        if self.free and self._life.behind(record):
            self._commands.add(catch_up)

    def poll(self) -> None:
        """Called a few times a second."""
        if self.free and (kernel := self.kernel):
            self._life.poll(kernel)
            self.processes.poll(kernel)
            self.used_at = max(self.used_at, self.processes.used_at)
            if not kernel.alive or time.monotonic() - self.used_at >= self.meter.budget.idle_s:
                self.hibernate_soon(force=False)

    async def _execute(self, work: Cell | TryRunner) -> None:
        life, afterwards = self._life, None
        current_key.set(self.key_id)
        try:
            if work.take_turn():
                with self._context.policy.cell_running():
                    afterwards = await (
                        self._run(work) if isinstance(work, Cell) else self._try(work)
                    )
                if isinstance(work, Cell):
                    self._parts.kernels.environment.hide_file_names(work.ending)
        except Exception as error:
            work.fail(as_refusal(error, work.record))
            await life.record_death()
        stored = work.store()
        try:
            await self.journal.try_flush()
            self.queue.abort_followers(work)
            # Readers stop at `session_ended`, so queued cells are refused before it.
            if self.meter.budget.spent() and len(self.queue) == 1:
                with contextlib.suppress(NotFound, StorageError):
                    await life.record_end(None)
        finally:
            self.queue.finish(work, stored)
            self.used_at = time.monotonic()
        if afterwards:
            await afterwards()
        each = life.undo == "every_cell" and work.no_checkpoint in (None, PENDING)
        if life.state.ended:
            await life.hibernate(force=True)
        elif self._checkpoint_delay_s(each=each) == 0:
            await life.save()
        self._save_when_idle(self._checkpoint_delay_s())

    async def _run(self, cell: Cell) -> Callable[[], Awaitable[None]] | None:
        """Gives what is left to do once the reply has gone out."""
        life, atomic = self._life, cell.record.kind == "atomic"
        if atomic:
            await life.save_to_branch()
            await self._parts.kernels.expect_return()
        quiet = life.state.quiet
        await life.execute(cell)
        if not cell.state.sent:
            return None
        no_checkpoint = forecast(self._context, life.undo, life.kernel)
        seen = self.files.seen
        if atomic and not cell.succeeded and (directory := await life.detach()):
            ending = await cell.conclude(await directory.collect(), no_checkpoint)
            ending.files, ending.outcome.undone = directory.manifest, True
            return lambda: self._go_back(cell, directory, quiet=quiet, uploads=seen)
        ending = await cell.conclude(await self._parts.kernels.collect_files(), no_checkpoint)
        if atomic and ending.kernel_died and (dead := await life.detach()):
            ending.outcome.undone = True
            return lambda: self._go_back(cell, dead, quiet=quiet)
        if ending.kernel_died:
            await life.recover()
        elif cell.options.checkpoint:
            ending.no_checkpoint = await life.save_for("checkpoint")
        if not cell.hidden:
            ending.outcome.warnings += await life.take_notices()
            # Only `every_cell` promises a checkpoint. A cell that asked for one has been told.
            failures = self._parts.saver.take_failures()
            if life.undo == "every_cell" and not cell.options.checkpoint:
                ending.outcome.warnings += failures
        return None

    async def _go_back(
        self, undone: Cell, left: Directory, *, quiet: bool, uploads: int | None = None
    ) -> None:
        """What other sessions changed after that count of `uploads` never reached its sandbox."""
        if uploads is not None and (version := undone.version):
            self.journal.record(lambda db: versions.change(db, self.id, version, uploads=uploads))
        self._parts.saver.retire(left, undone.version if undone.no_checkpoint == PENDING else None)
        # If this fails, the record is right all the same, and the next cell tries again.
        with contextlib.suppress(Refusal, StorageError):
            await self._life.wake(quiet=quiet)
            await self._parts.kernels.expect_return()

    async def _try(self, runner: TryRunner) -> None:
        await self._context.store.db.read(budgets.require_open, self.id)
        if (target := await runner.find_start()) is None:
            await self._life.save_to_branch()
        else:
            await self._await_checkpoint(target)
            await self._life.autosave()
        await self._life.switch(runner.run)
        self._life.undo = runner.undo

    async def _await_checkpoint(self, target: Target) -> None:
        """The target's may be on its way to the store, or be the present state's, not yet taken."""
        restorable = self._context.checkpoints.restorable
        if target.state and not await self._context.store.db.read(
            restorable, self.id, [target.state]
        ):
            await self._life.save_for("rollback")
            await self._parts.saver.all_stored()

    def _checkpoint_delay_s(self, *, each: bool = False) -> float | None:
        return self._context.policy.delay_s(self._life.state, self._life.undo, each=each)

    def _save_when_idle(self, delay_s: float | None) -> None:
        async def save() -> None:
            if not self.queue and self._checkpoint_delay_s() is not None:
                await self._life.save()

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
