"""Takes a session from one state to the next. It is the only writer of that state.

Its coroutines are called by the session's commands, which run one at a time.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from kernelgate.accounts.budgets import require_open
from kernelgate.errors import NotFound, NotRestorable, Refusal, StorageError
from kernelgate.executions.cell import Cell
from kernelgate.executions.output import Output
from kernelgate.executions.output_limit import OutputLimit
from kernelgate.kernels.kernel import Kernel, KernelMessage
from kernelgate.schemas.sessions import EndReason, UndoMode
from kernelgate.sessions import autosave, passed_env, transactions
from kernelgate.sessions.checkpoints.saver import STOPPED
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.kernel_manager import Started
from kernelgate.sessions.parts import Parts
from kernelgate.sessions.rollback import Switch
from kernelgate.sessions.state import Effect, Phase, Request, SessionState, Step
from kernelgate.store import file_groups, sessions
from kernelgate.store.sessions import SessionRecord

_WORKING_CPU_S = 0.05
"""Between two polls. An idle sandbox uses a little too."""


class Lifecycle:
    def __init__(self, parts: Parts, record: SessionRecord) -> None:
        self.state = SessionState(ended=record.end_reason is not None)
        self.undo: UndoMode = record.undo
        self.late = Output()
        """What was printed since the last cell."""
        self.cell: Cell | None = None
        """The one that was last given the kernel."""
        self.changed_from_outside = False
        """Whether others may change its record, which only then is read around each cell."""
        self._id = record.id
        self._key_id = record.key_id
        self._context = parts.context
        self._journal = parts.journal
        self._meter = parts.meter
        self._kernels = parts.kernels
        self._saver = parts.saver
        self._files = parts.files
        self._late_limit = OutputLimit(parts.journal, None)
        self._recorded_dirty = self._recorded_touched = False
        self._traffic = self._process_calls = 0
        self._version: int | None = None
        """The one that the kernel was last brought to by running code."""

    @property
    def kernel(self) -> Kernel | None:
        return self._kernels.kernel

    def renew_late_limit(self) -> None:
        self._late_limit = OutputLimit(self._journal, None)

    def poll(self, kernel: Kernel) -> None:
        """Notice what the kernel does between commands."""
        traffic, self._traffic = self._traffic, kernel.traffic
        # What a quiet kernel uses is gVisor's own, as after a checkpoint.
        worked = self._meter.read(kernel) > _WORKING_CPU_S and not self.state.quiet
        if worked or self._traffic > traffic or kernel.processes.active:
            self._on_change()
        self._meter.charge()

    def on_process(self) -> None:
        self._process_calls += 1
        self.state.on_process()
        self._record_touched()

    async def wake(self, *, quiet: bool = False) -> Kernel:
        await self.record_death()
        if self.state.ended:
            await self._context.store.db.read(require_open, self._id)
        if self.kernel is None:
            await self._saver.stored()
            await self._start(self._kernels.wake, quiet=quiet)
        assert self.kernel
        return self.kernel

    async def adopt_fresh(self, started: Started) -> None:
        """A cell of its conversation may have given a new session a kernel first."""
        if self.state.phase is Phase.ASLEEP:
            await self._start(lambda: self._kernels.adopt_fresh(started))
        else:
            await started.kernel.stop()

    async def execute(self, cell: Cell) -> None:
        state, asks = self.state, cell.state.request.only_asks
        effect: Effect = "none" if asks else "hidden" if cell.hidden else "version"
        kernel = await self.wake()
        if cell.command:
            await kernel.processes.require()
        elif not (asks or kernel.interruptible) and state.unattempted != "none":
            # The only way to stop this cell will be to kill the kernel.
            await self.save()
            kernel = await self.wake()
        await passed_env.give(self._context.store, self._context.settings, cell.record, cell)
        if self.changed_from_outside:
            await self.catch_up(await self._context.store.db.read(sessions.get, self._id))
        await self._files.mend()
        if effect == "version" and (kernel.processes.active or kernel.processes.changed):
            # What background commands have written is part of what the version begins with.
            await self.store_files()
        state.on_execute(effect)
        self.cell, process_calls = cell, self._process_calls
        self.renew_late_limit()
        try:
            if effect == "hidden":
                self._record_touched()
            await cell.run(kernel)
        finally:
            self.cell, self.undo = None, cell.undo or self.undo
            self._version = cell.version or self._version
            self._recorded_touched &= not cell.version
            work_s = self._context.policy.work_s(cell.duration_s, cell.cpu_s)
            state.on_done(0 if asks else work_s)
            alone = process_calls == self._process_calls and not kernel.processes.active
            if not asks and alone and cell.state.left_nothing_running:
                state.on_quiet()

    def behind(self, session: SessionRecord) -> bool:
        return self._files.behind(session) or self._kernels.environment.behind(session)

    async def catch_up(self, session: SessionRecord) -> None:
        """Give the kernel what has changed in the session's record from outside."""
        if self.kernel:
            await self._kernels.environment.give(self.kernel, session)
        if self._files.behind(session):
            await self._files.catch_up()

    async def take_notices(self) -> list[str]:
        """If the store is failing, they wait for a later cell."""
        if self.changed_from_outside:
            with contextlib.suppress(NotFound, StorageError):
                await self._journal.flush()
                if (await self._context.store.db.read(sessions.get, self._id)).notices:
                    return await self._journal.commit(
                        lambda db: file_groups.take_notices(db, self._id)
                    )
        return []

    async def switch(self, work: Callable[[], Awaitable[Switch | None]]) -> None:
        """`work` runs other kernels, and may put one of them in the place of the session's."""
        await self.record_death()
        save_left = self.undo != "off" and self.state.unattempted == "version"
        self.state.on_replay()
        done = None
        try:
            done = await work()
        finally:
            if done is None:
                self.state.on_done()
        if done:
            self.late.take_streams()
            self._version = done.version
            if done.left:
                # What is left behind stays reachable.
                self._saver.retire(done.left, done.left_version if save_left else None)
            else:
                self._context.sandboxes[self._key_id] += 1
            self._take_over(restored=done.restored, unsaved=done.unsaved)

    async def record_death(self) -> bool:
        """If the kernel has died, record the loss. Gives whether a checkpoint is left."""
        if not (self.kernel and (death := self.kernel.death)):
            return False
        self.state.on_death()
        await self.store_files()
        await self.stop_kernel()
        return await self._record_loss(death.detail)

    async def recover(self) -> None:
        """After a death, go back at once, so that the reply can say what that came to."""
        if await self.record_death():
            with contextlib.suppress(Refusal, StorageError):
                await self.wake()

    async def detach(self) -> Directory | None:
        """Let go of the kernel, which runs on. The session will wake from its checkpoint."""
        if directory := await self._kernels.detach():
            self.state.on_release()
            self._context.sandboxes[self._key_id] -= 1
        return directory

    async def stop_kernel(self) -> None:
        if directory := await self.detach():
            await directory.kernel.stop()
            self._meter.read(directory.kernel)
        self._meter.charge(in_full=True)

    async def save_for(self, request: Request, *, last: bool = False) -> str | None:
        """Store all of the state that the request needs. Gives the reason if that failed."""
        await self._saver.stored()
        death = self.kernel and self.kernel.death
        await self.record_death()
        if self.state.next_step(request) is not Step.SAVE:
            return death.detail if death and request == "checkpoint" else None
        await self.save(last=last)
        return await self._saver.stored()

    async def store_files(self) -> None:
        """Records what has been written in the sandbox since its files were last read."""
        async with self._files.locked():
            await self._files.collect(report=False)

    async def autosave(self) -> int | None:
        """Makes the present state a version if none holds it, and returns that version."""
        await self.record_death()
        await self.store_files()
        await self._journal.flush()
        if not await self._context.store.db.read(autosave.is_needed, self._id):
            return None
        if self.undo != "off":
            await self.save_for("checkpoint")
        version = await self._journal.commit(lambda db: autosave.record(db, self._id))
        self._recorded_touched = False
        return version

    async def save_to_branch(self) -> None:
        """Make sure that the store has the present state, for code that may be undone."""
        await self.wake()
        if problem := await self.save_for("branch"):
            raise NotRestorable(f"the present state could not be saved to return to: {problem}")

    async def save(self, *, last: bool = False) -> None:
        """The kernel is free when this returns, and its checkpoint on the way to the store.

        A `last` one stays silenced and is killed once that is there. Whatever it printed or sent
        after the moment that it will wake from, it would print or send again.
        """

        def on_stored(storing: asyncio.Future[str | None]) -> None:
            if not storing.cancelled() and storing.result() is None:
                self.state.on_stored(mark)
                self._record_dirty()

        kernel = self.kernel
        assert kernel
        version = self._version if self.state.unattempted == "version" else None
        self.state.on_save(last=last)
        try:
            async with self._saver.frozen(kernel, version) as storing:
                mark = self.state.on_frozen()
                storing.add_done_callback(on_stored)
                if last and await self._saver.stored() is None:
                    kernel.kill(STOPPED)
        finally:
            self.state.on_done()

    async def hibernate(self, *, force: bool, save: bool = True) -> str | None:
        """Gives the reason if the state cannot be saved, and the kernel stays."""
        problem = await self.save_for("shutdown", last=True) if save else "none was wanted"
        if problem and not force and self.kernel and self.kernel.alive:
            return problem
        await self.store_files()
        await self.stop_kernel()
        await self._saver.all_stored()
        await self._context.checkpoints.forget(self._id)
        if problem:
            await self._record_loss(f"it had to stop, and no checkpoint could be taken ({problem})")
        if late := self.late.take_streams():
            self._journal.record(lambda db: transactions.keep_late_output(db, self._id, late))
        await self._journal.try_flush()
        return None

    async def record_end(self, forced: EndReason | None) -> None:
        if await self._journal.commit(
            lambda db: transactions.end(db, self._id, forced), transactions.announce_end
        ):
            self.state.on_end()

    async def _start(self, start: Callable[[], Awaitable[bool]], *, quiet: bool = False) -> None:
        self.state.on_start()
        try:
            restored = await start()
        except BaseException:
            self.state.on_done()
            raise
        self._context.sandboxes[self._key_id] += 1
        self._take_over(restored=restored)
        if quiet:
            self.state.on_quiet()

    def _take_over(self, *, restored: bool, unsaved: bool = False) -> None:
        assert self.kernel
        self.state.on_kernel(restored=restored, replayed=unsaved)
        self._traffic, self._recorded_touched = 0, False
        self._record_dirty()
        self.kernel.listen(self._on_message)

    async def _record_loss(self, cause: str) -> bool:
        await self._saver.all_stored()
        change = self._journal.record(lambda db: transactions.fall_back(db, self._id, cause))
        await self._journal.try_flush()
        return bool(change.done() and (result := change.result()) and result.restored_from)

    def _on_message(self, received: KernelMessage) -> None:
        message = received.message
        if self.cell and self.cell.claims(message):
            self.cell.on_message(received)
        elif not self.state.ended:
            if message.channel == "iopub" and message.type != "status":
                self._on_change()
            self._late_limit.add(received)
            if message.type == "stream":
                self.late.add(message)

    def _on_change(self) -> None:
        self.state.on_change()
        self._record_dirty()

    def _record_touched(self) -> None:
        """Notes input from outside a cell, so that the state is autosaved before it is left."""
        self._record_dirty()
        if not self._recorded_touched:
            self._recorded_touched = True
            self._journal.record(lambda db: autosave.mark_touched(db, self._id))

    def _record_dirty(self) -> None:
        """Keep a mark in the store of changes that made no version, in case the server dies."""
        dirty = self.state.has_unversioned_changes
        if dirty != self._recorded_dirty:
            self._recorded_dirty = dirty
            self._journal.record(lambda db: sessions.change(db, self._id, dirty=dirty))
