"""Runs a try: each candidate on a kernel of its own, all restored from one checkpoint."""

import asyncio
import collections
import time
from dataclasses import dataclass

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.errors import CheckpointError, Moved, NotRestorable, Refusal, Unavailable
from kernelgate.executions import checks, responses, transactions
from kernelgate.executions.cell import Cell, as_refusal
from kernelgate.executions.output import Output
from kernelgate.executions.responses import TryOutcome
from kernelgate.executions.state import NOT_RUN, Stop
from kernelgate.executions.transactions import Ending, Place
from kernelgate.kernels.kernel import Kernel, KernelMessage
from kernelgate.schemas.executions import CellError, CellRequest, Execution, Status
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import UndoMode
from kernelgate.schemas.tries import CHECK_STAYS, TryRequest
from kernelgate.sessions import attempts, rollback
from kernelgate.sessions.attempts import Role
from kernelgate.sessions.checkpoints.saver import forecast
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.files.workspace import recorded
from kernelgate.sessions.kernel_manager import Started
from kernelgate.sessions.parts import Parts
from kernelgate.sessions.rollback import Rollback, Switch, Target
from kernelgate.store import checkpoints, executions, sessions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.journal import NewEvent
from kernelgate.store.manifests import Manifest
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.versions import PENDING


@dataclass(frozen=True)
class _Start:
    session: SessionRecord
    checkpoint: CheckpointRecord | None
    files: Manifest
    sessions_files: Manifest
    """Whichever of them are deleted while the try runs stay deleted."""
    sandboxes: int | None
    """How many the key may have."""


@dataclass
class _Candidate:
    index: int
    cell: Cell
    check: Cell | None = None
    passed: bool = False
    running: tuple[Started, Directory] | None = None
    """Its kernel, for as long as that may become the session's."""


class TryRunner:
    hidden = False

    def __init__(self, parts: Parts, record: ExecutionRecord, snippet: str | None) -> None:
        self.record = record
        self.begun = self.over = False
        self.refusal: Refusal | None = None
        self.undo: UndoMode = "when_idle"
        self.finished = asyncio.Event()
        self._parts = parts
        self._context = parts.context
        self._request = TryRequest.model_validate_json(record.code)
        self._snippet = snippet
        self._target: Target | None = None
        self._candidates: list[_Candidate] = []
        self._cells: list[Cell] = []
        self._best: _Candidate | None = None
        self._stop: Stop | None = None
        self._outcome = TryOutcome()
        self._result: Execution | None = None

    @property
    def no_checkpoint(self) -> str | None:
        return self._best.cell.no_checkpoint if self._best else None

    def refuse(self, refusal: Refusal) -> None:
        if not self.begun:
            self.refusal = self.refusal or refusal

    def stop(self, why: Stop) -> None:
        self._stop = self._stop or why
        for cell in self._cells:
            cell.stop(why)

    def fail(self, refusal: Refusal) -> None:
        self.refuse(refusal)
        if self.begun:
            self._outcome.warnings.append(f"No attempt could be kept: {refusal}.")

    def take_turn(self) -> bool:
        return not (self.refusal or self._stop)

    def view(self, queued_behind: str | None) -> Execution:
        return self._result or responses.unfinished(
            self.record,
            None,
            TryOutcome(iterations_left=self._parts.meter.budget.iterations_left),
            begun=self.begun,
            queued_behind=queued_behind,
            feedback_chars=self._context.settings.feedback_chars,
        )

    async def find_start(self) -> Target | None:
        """None for the present state."""
        if (version := self._request.version) is not None:
            self._target = await self._context.store.db.read(
                rollback.find, self.record.session_id, version
            )
        return self._target

    async def run(self) -> Switch | None:
        if not self.take_turn():
            return None
        self.begun, began = True, time.monotonic()
        try:
            start, self._candidates = await self._parts.journal.commit(self._begin)
        except Exception:
            self.begun = False
            raise
        if self._target is None:
            self._outcome.state_change = start.session.state_change
        self.undo = start.session.undo
        self._cells += (candidate.cell for candidate in self._candidates)
        if self._stop:
            self.stop(self._stop)
        try:
            await self._run_side_by_side(start)
            return await self._keep(start) if self._best and not self._stop else None
        finally:
            self._outcome.duration_ms = round(1000 * (time.monotonic() - began))
            if self._best:
                self._let_go(self._best)

    def store(self) -> asyncio.Future[Execution | None]:
        self.over = True
        if isinstance(self.refusal, Moved):
            stored: asyncio.Future[Execution | None] = asyncio.Future()
            stored.set_result(None)
            return stored

        def finish(db: Connection, ending: Ending) -> Execution:
            self._context.store.lease.finish_cell(db, self.record.id)
            view, budget = transactions.finish(db, self.record, ending, 0, self._context.settings)
            self._parts.meter.set_budget_on_commit(db, budget)
            return view

        def on_stored(result: asyncio.Future[Execution | None]) -> None:
            self._result = result.result()

        unstorable = Ending("lost", None, TryOutcome(error=transactions.UNSTORABLE))
        stored = self._parts.journal.record(
            lambda db: finish(db, self._ending(db)),
            self._announce,
            instead=lambda db: finish(db, unstorable),
        )
        stored.add_done_callback(on_stored)
        return stored

    def _begin(self, db: Connection) -> tuple[_Start, list[_Candidate]]:
        """Charges the one iteration, and numbers the attempts' versions in order."""
        context, session_id, target = self._context, self.record.session_id, self._target
        begun = transactions.begin(db, self.record, None)
        self._parts.meter.set_budget_on_commit(db, begun.budget)
        session, present = begun.session, recorded(db, session_id)
        if target is None:
            target = Target(session.version, session.state_version)
            checkpoint, files = checkpoints.get(db, session.checkpoint_id), present
            sessions.change(db, session_id, state_change=None)
        else:
            checkpoint = rollback.plan(db, context.checkpoints, session_id, target, None).checkpoint
            files = rollback.files_of(db, session_id, target)
        candidates = []
        for index, code in enumerate(self._request.candidates):
            number = session.last_version + 1 + index
            cell = self._cell(
                "attempt", index, code, Place(number, target.version, target.state, session.uploads)
            )
            executions.add(db, cell.record)
            candidates.append(_Candidate(index, cell))
        sessions.change(db, session_id, last_version=number)
        policy = quotas.may_run(db, session.key_id, context.settings)
        return _Start(session, checkpoint, files, present, policy.sandboxes), candidates

    def _cell(self, role: Role, index: int, code: str, place: Place | None = None) -> Cell:
        parts, record = self._parts, attempts.new_record(self.record, role, index, code)
        return Cell(
            self._context.settings,
            self._context.store,
            parts.journal,
            parts.meter,
            record,
            CellRequest(code="", snippet=self._snippet),
            Message.execute_request(code),
            Output(),
            place,
        )

    async def _run_side_by_side(self, start: _Start) -> None:
        in_use, key_id = self._context.sandboxes, start.session.key_id
        waiting = collections.deque(self._candidates)
        room = start.sandboxes - in_use[key_id] if start.sandboxes else len(waiting)
        lanes = width = max(min(room, len(waiting)), 1)

        async def lane() -> None:
            nonlocal lanes
            while waiting:
                candidate = waiting.popleft()
                try:
                    await self._attempt(candidate, start, width)
                except Exception as error:
                    if isinstance(error, Unavailable) and not candidate.cell.begun and lanes > 1:
                        # The server has no room for this many at once.
                        waiting.appendleft(candidate)
                        break
                    for cell in filter(None, (candidate.cell, candidate.check)):
                        cell.fail(as_refusal(error, cell.record))
                        cell.store()
            lanes -= 1

        in_use[key_id] += width
        try:
            await asyncio.gather(*(lane() for _ in range(width)))
        finally:
            in_use[key_id] -= width

    async def _attempt(self, candidate: _Candidate, start: _Start, width: int) -> None:
        parts, cell, request = self._parts, candidate.cell, self._request
        if self._stop:
            cell.take_turn()
            cell.store()
            return
        try:
            async with parts.kernels.start(start.session, start.checkpoint) as started:
                kernel = started.kernel
                directory = await parts.files.lay_out(kernel, started.present, start.files)
                # Together they weigh as much as one cell.
                kernel.weigh(1 / width)
                kernel.take_cpu()
                await self._run_cell(cell, kernel, directory)
                candidate.passed, candidate.running = cell.succeeded, (started, directory)
                if candidate.passed and request.check is not None:
                    await self._check(candidate, request.check, directory)
        except CheckpointError as error:
            raise NotRestorable(f"the checkpoint is unusable: {error}") from error
        best = self._best
        if (
            candidate.passed
            and request.keep == "first_ok"
            and not (best and best.index < candidate.index)
        ):
            self._best, loser = candidate, best
        else:
            loser = candidate
        if loser:
            self._let_go(loser)

    async def _run_cell(self, cell: Cell, kernel: Kernel, directory: Directory | None) -> None:
        def on_message(received: KernelMessage) -> None:
            cell.on_message(received)
            if cell.over:
                kernel.listen(None)

        if cell.take_turn():
            kernel.listen(on_message)
            await cell.run(kernel)
        if cell.state.sent and directory:
            no_checkpoint = forecast(self._context, self.undo, kernel)
            ending = await cell.conclude(await directory.collect(), no_checkpoint)
            ending.files = directory.manifest
            self._parts.kernels.environment.hide_file_names(ending)
        elif cell.state.sent:
            await cell.conclude(None, None)
        cell.store()
        await self._parts.journal.try_flush()

    async def _check(self, candidate: _Candidate, code: str, directory: Directory) -> None:
        """The attempt is saved first, so that keeping it keeps nothing of the check."""
        saver, version, storing = self._parts.saver, candidate.cell.version, None
        candidate.passed = False
        if version and (self._request.keep == "first_ok" or self.undo == "every_cell"):
            storing = await saver.save_aside(directory, version, last=False)
        candidate.check = check = self._cell("check", candidate.index, code)
        self._cells.append(check)
        self._parts.journal.record(lambda db: executions.add(db, check.record))
        if self._stop:
            check.stop(self._stop)
        await self._run_cell(check, directory.kernel, None)
        candidate.passed = checks.passed(check.ending.outcome if check.ending else None)
        if not (candidate.passed and storing and await storing):
            candidate.running = None
            await directory.kernel.stop()

    def _let_go(self, candidate: _Candidate) -> None:
        running, candidate.running = candidate.running, None
        if running:
            saves = candidate.cell.no_checkpoint == PENDING and not candidate.check
            self._parts.meter.read(running[0].kernel)
            self._parts.saver.retire(running[1], candidate.cell.version if saves else None)

    async def _keep(self, start: _Start) -> Switch:
        best = self._best
        assert best and best.cell.version
        await self._parts.journal.flush()
        present = await self._context.store.db.read(recorded, self.record.session_id)
        deleted = frozenset(start.sessions_files.keys() - present.keys())
        target = Target(best.cell.version, best.cell.version, deleted)
        if best.running is None:
            switch = await Rollback(self._parts, target, replay=False, may_return=False).run()
        else:
            started, directory = best.running
            self._parts.meter.read(started.kernel)
            switch = await rollback.arrive(
                self._parts, started, directory, target, start.checkpoint
            )
            best.running = None
            if best.check:
                self._outcome.warnings.append(CHECK_STAYS)
        self._outcome.kept = best.index
        self._outcome.warnings += switch.warnings
        return switch

    def _ending(self, db: Connection) -> Ending:
        outcome = self._outcome.model_copy()
        outcome.attempts = attempts.stored(db, self.record)
        ran = [*outcome.attempts, *(a.check for a in outcome.attempts if a.check)]
        outcome.cpu_ms = sum(execution.cpu_ms for execution in ran)
        status: Status = "error"
        if not self.begun:
            why = self.refusal or "it was stopped before it started"
            status = "lost" if self.refusal and self.refusal.status >= 500 else "interrupted"
            outcome.error = CellError(name=NOT_RUN, message=f"The try did not run: {why}.")
        elif outcome.kept is not None:
            status = "ok"
        elif self._stop:
            status = self._stop.status
            outcome.error = CellError(name=self._stop.name, message=self._stop.message)
        elif self._request.keep == "none" and any(c.passed for c in self._candidates):
            status = "ok"
        return Ending(status, None, outcome, outcome.state_change, refusal=self.refusal)

    def _announce(self, view: Execution) -> list[NewEvent]:
        content = {"id": view.id, "status": view.status, "version": view.version}
        return [(view.id, Message.make("service", "try_done", content))]
