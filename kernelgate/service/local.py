"""The service on one machine."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.accounts.access import LocalRateLimiter
from kernelgate.accounts.budgets import charge_hourly, ended, require_open
from kernelgate.errors import Conflict, InvalidField, NotFound, Refusal
from kernelgate.executions.cell import Cell
from kernelgate.executions.responses import stored_execution
from kernelgate.feedback.parts import describe_change
from kernelgate.kernels import wire
from kernelgate.runs.local import LocalRuns
from kernelgate.schemas.executions import MAX_WAIT_S, CellRequest, Execution, ToolResults
from kernelgate.schemas.files import File
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Event, Message
from kernelgate.schemas.policies import Policy
from kernelgate.schemas.sessions import (
    Caller,
    ForkRequest,
    Forks,
    ForksRequest,
    RollbackRequest,
    Session,
    SessionChange,
    SessionRequest,
)
from kernelgate.service import responses, tool_results
from kernelgate.service.base import BaseService, Shown
from kernelgate.service.commands import SessionCommands
from kernelgate.service.interface import Health
from kernelgate.service.ports import LocalPorts
from kernelgate.service.processes import LocalProcesses
from kernelgate.sessions import stops
from kernelgate.sessions.admission import Admitted, Order, admit, open_new, usual_undo
from kernelgate.sessions.context import Context
from kernelgate.sessions.environment_change import EnvironmentChange
from kernelgate.sessions.files import sharing
from kernelgate.sessions.forker import Forker
from kernelgate.sessions.kernel_manager import Started
from kernelgate.sessions.registry import Registry
from kernelgate.sessions.reseeding import reseed
from kernelgate.sessions.rollback import Rollback, find, kept_uploads
from kernelgate.sessions.session import LiveSession
from kernelgate.sessions.tries import TryRunner
from kernelgate.store import budgets, environments, executions, keys, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.sessions import SessionRecord
from kernelgate.tasks import wait_briefly

Loaded = tuple[SessionRecord, BudgetRecord]

# A kernel would also run code that came on the control channel, outside any cell's limits.
_SENT_AT_ONCE = {
    "control": ("kernel_info_request", "usage_request"),
    "stdin": ("input_reply",),
}


class LocalService(BaseService):
    """Its calls must run to their end: a route never cancels one when its client hangs up."""

    def __init__(self, context: Context, runs: LocalRuns) -> None:
        compatible = context.checkpoints.compatible
        super().__init__(
            context.settings, context.store, context.languages, compatible, LocalRateLimiter()
        )
        self.runs = runs
        self.processes = LocalProcesses(self._settings, self._store, self._open)
        self.commands = SessionCommands(
            self._settings, self._db, self.processes, self._screened, self.execution
        )
        self.ports = LocalPorts(self._db, self._settings.ports, self._open, self._starting)
        self.context = context
        self.registry = Registry(context)

    async def drain(self) -> None:
        self.draining = True
        await self.context.pool.close()
        await asyncio.gather(self.registry.drain(), self.runs.drain())

    async def health(self) -> Health:
        pool = self.context.pool
        return Health(
            status="draining" if self.draining else "ok" if pool.health.works else "no_sandbox",
            preparing=pool.preparing(),
            sandboxes=len(self.context.jail.sandboxes),
            warm={
                **pool.warm(),
                "runs": self.runs.warm(),
                "standbys": self.context.checkpoints.standbys.ready(),
            },
            queued=self.registry.queued() + self.runs.queued(),
        )

    async def execution(self, caller: Caller, execution_id: str, wait_s: float) -> Execution:
        # Looked up first: a cell that finishes during the query has left the registry after it.
        cell = self.registry.cells.get(execution_id)
        record = await self._db.read(executions.get, execution_id, caller)
        cell = cell or self.registry.cells.get(execution_id)
        return await self._await(cell, wait_s) if cell else stored_execution(record)

    async def answer_tools(
        self, caller: Caller, execution_id: str, results: ToolResults, session_id: str | None = None
    ) -> Execution:
        """Also while the server is shutting down, so that the cell can finish."""
        await self._db.read(tool_results.find, caller, execution_id, session_id)
        cell = self.registry.cells.get(execution_id)
        if isinstance(cell, Cell) and cell.tools:
            await cell.tools.answer(results.results)
            return await self._await(cell, results.wait_s)
        await self._db.read(tool_results.check_repeated, execution_id, results)
        return await self.execution(caller, execution_id, 0)

    async def send(self, caller: Caller, session_id: str, message: Message) -> None:
        if message.type not in _SENT_AT_ONCE.get(message.channel, ()):
            raise Refusal(f"a {message.type[:100]} is not taken on the {message.channel} channel")
        wire.check_size(message)
        await (await self._open(caller, session_id)).send(message)

    async def events(
        self, caller: Caller, session_id: str, after: int
    ) -> AsyncGenerator[Event, None]:
        live = self.registry.get(*await self._db.read(_load, caller, session_id))
        with contextlib.suppress(NotFound):
            async with contextlib.aclosing(live.journal.read(after)) as stream:
                async for event in stream:
                    yield event

    async def create_session(self, caller: Caller, request: SessionRequest) -> Session:
        self._refuse_if_draining()
        language = self._languages.with_kernel(request.language)
        settings, interactive = self._settings, request.interactive

        def allow(db: Connection) -> Policy:
            policy = quotas.admit(db, caller.key_id, settings)
            quotas.admit_session(db, caller.key_id, policy)
            if member_id := request.share_files_with:
                sharing.check_joinable(db, caller, request.conversation_id, member_id)
            elif request.inherit_variables:
                raise InvalidField("inherit_variables", "needs `share_files_with`")
            return policy

        policy = await self._db.read(allow)
        variables = await EnvironmentChange.of(self.context, caller.key_id, language, request)
        usual_limits = settings.interactive_limits if interactive else None
        usual_budget = settings.interactive_budget if interactive else None
        limits = settings.limits.under(policy.limits).resolve(
            request.limits, "limits.", usual_limits
        )
        caps = settings.budget.under(policy.budget).resolve(request.budget, "budget.", usual_budget)

        def create(db: Connection) -> Loaded:
            if not request.conversation_id:
                charge_hourly(db, caller, settings)
            budget = budgets.start(db, caller, request.conversation_id, caps)
            session = open_new(
                db,
                budget,
                request.conversation_id,
                language.name,
                limits,
                policy,
                request.undo or usual_undo(caller, settings),
                request.share_files_with,
            )
            if request.inherit_variables and request.share_files_with:
                environments.copy(db, request.share_files_with, session.id)
            if variables:
                variables.store(db, settings, session.id)
            self.context.store.lease.hold(db, session.id)
            return session, budget

        # The kernel comes first, so that a refusal leaves no session and renews no budget.
        async with self.registry.enforcer.start_slot(caller.key_id):
            kernel = await self.context.pool.fresh(language, limits, policy.jail_profile)
        async with kernel.starting():
            record, budget = await self._db.write(create)
            await self.registry.get(record, budget).open(Started(kernel, {}, limits, False))
        return await self.session(caller, record.id)

    async def change_session(
        self, caller: Caller, session_id: str, change: SessionChange
    ) -> Session:
        def store(db: Connection) -> Limits:
            record, budget = require_open(db, session_id)
            settings = self._settings
            policy = quotas.policy_of(keys.get(db, caller.key_id), settings)
            settings.limits.under(policy.limits).resolve(change.limits, "limits.")
            limits = settings.limits.resolve(change.limits, "limits.", record.limits)
            _check_changeable(record.limits, limits)
            caps = settings.budget.under(policy.budget).resolve(
                change.budget, "budget.", budget.caps
            )
            sessions.change(
                db, session_id, limits=limits.model_dump(), undo=change.undo or record.undo
            )
            if variables:
                variables.check_kernel(db, record, live.kernel)
                variables.store(db, settings, session_id)
            budgets.set_caps(db, budget.id, caps)
            live.meter.set_budget_on_commit(db, budgets.get(db, budget.id))
            return limits

        live = await self._open(caller, session_id)
        name = (await self._db.read(sessions.get, session_id)).language
        language = self._languages.with_kernel(name)
        variables = await EnvironmentChange.of(self.context, caller.key_id, language, change)
        await live.change(store)
        return await self.session(caller, session_id)

    async def end_session(
        self, caller: Caller, session_id: str, *, purge: bool, save: bool = True
    ) -> None:
        live = self.registry.get(*await self._db.read(_load, caller, session_id))
        if not caller.is_model:
            await self._db.write(stops.stop_conversation, session_id, "deleted", purge=purge)
        await live.end("deleted", purge=purge, save=save)

    async def interrupt(self, caller: Caller, session_id: str) -> Session:
        record, budget = await self._db.read(_load, caller, session_id)
        if record.end_reason:
            raise ended(record.id, record.end_reason)
        await self.registry.get(record, budget).queue.interrupt(
            self._settings.interrupt_grace_s + 10
        )
        return await self.session(caller, session_id)

    async def restart(self, caller: Caller, session_id: str) -> Session:
        live = await self._open(caller, session_id)
        async with self._starting(caller):
            autosaved = await live.restart()
        session = await self.session(caller, session_id)
        session.autosaved = autosaved
        return session

    async def checkpoint(self, caller: Caller, session_id: str) -> Session:
        async def answer(problem: str | None) -> Session:
            view = await self.session(caller, session_id)
            view.warnings += [f"No checkpoint was taken: {problem}."] if problem else []
            return view

        return await (await self._open(caller, session_id)).with_checkpoint(answer)

    async def hibernate(self, caller: Caller, session_id: str) -> Session:
        if problem := await (await self._open(caller, session_id)).hibernate():
            raise Conflict(f"the session stays awake, since it cannot be saved: {problem}")
        return await self.session(caller, session_id)

    async def rollback(self, caller: Caller, session_id: str, request: RollbackRequest) -> Session:
        live = await self._open(caller, session_id)
        target = await self._db.read(find, session_id, request.version, before=request.before)
        done = await live.roll_back(target, request.replay, self._starting(caller))
        session = _after(done, await self.session(caller, session_id))
        session.kept_files = await self._db.read(
            kept_uploads, session_id, request.version, before=request.before
        )
        return session

    async def fork(self, caller: Caller, session_id: str, request: ForkRequest) -> Session:
        one = ForksRequest.model_construct(**dict(request), count=1)
        return (await self.forks(caller, session_id, one)).sessions[0]

    async def forks(self, caller: Caller, session_id: str, request: ForksRequest) -> Forks:
        self._refuse_if_draining()
        source = self.registry.get(*await self._db.read(_load, caller, session_id))
        made = await Forker(
            self.context, self.registry, lambda: self._starting(caller), caller
        ).make(source, request)
        forks = [_after(done, await self.session(caller, id)) for id, done in made]
        for fork in forks if request.reseed else ():
            live = self.registry.get(*await self._db.read(_load, caller, fork.id))
            fork.warnings = [*fork.warnings, *await reseed(self._db, live)]
        if change := (await self._db.read(sessions.get, forks[0].id)).state_change:
            for fork in forks:
                fork.warnings = [*fork.warnings, describe_change(change)]
        return Forks(sessions=forks)

    async def upload(
        self, caller: Caller, session_id: str, path: str, chunks: AsyncIterator[bytes]
    ) -> File:
        live = await self._open(caller, session_id)
        return responses.file(await live.files.upload(path, chunks))

    async def copy_file(
        self, caller: Caller, session_id: str, path: str, source_id: str, source_path: str
    ) -> File:
        live = await self._open(caller, session_id)
        await self._db.read(sessions.get, source_id, caller)
        return responses.file(await live.files.copy(path, source_id, source_path))

    async def delete_file(self, caller: Caller, session_id: str, path: str) -> None:
        await (await self._open(caller, session_id)).files.delete(path)

    def enqueue(
        self, admitted: Admitted, options: CellRequest, message: Message
    ) -> Cell | TryRunner:
        live = self.registry.get(admitted.session, admitted.budget)
        record = admitted.execution
        cell = self.registry.cells[record.id] = live.submit(record, options, message)
        return cell

    async def _queue(self, order: Order, message: Message) -> tuple[Execution, Refusal | None]:
        admitted = await self._db.write(admit, order, self._settings, self._languages)
        wait_s = order.request.wait_s
        if admitted.repeated:
            return await self.execution(order.caller, admitted.execution.id, wait_s), None
        cell = self.enqueue(admitted, order.request, message)
        execution = await self._await(cell, wait_s)
        return execution, cell.refusal if cell.finished.is_set() else None

    async def _await(self, cell: Cell | TryRunner, wait_s: float) -> Execution:
        if wait_s and isinstance(cell, Cell) and cell.tools:
            await cell.tools.until_awaited(cell.finished, min(wait_s, MAX_WAIT_S))
        elif wait_s:
            await wait_briefly(cell.finished, min(wait_s, MAX_WAIT_S))
        live = self.registry.find(cell.record.session_id)
        first = next(iter(live.queue.cells if live else ()), cell)
        return cell.view(None if first is cell else first.record.id)

    async def _open(self, caller: Caller, session_id: str) -> LiveSession:
        self._refuse_if_draining()
        record, budget = await self._db.read(_load, caller, session_id)
        stops.refuse_stopped_model(caller, budget, record.id)
        live = self.registry.get(record, budget)
        # While the last iteration runs, its cell may still be given input.
        if reason := record.end_reason or (None if live.queue else budget.spent()):
            raise ended(record.id, reason)
        return live

    @contextlib.asynccontextmanager
    async def _starting(self, caller: Caller) -> AsyncIterator[None]:
        """Around a request that starts a sandbox for a session that exists."""
        await self._db.read(quotas.may_run, caller.key_id, self._settings)
        async with self.registry.enforcer.start_slot(caller.key_id):
            yield

    def _activity(self, shown: Shown) -> responses.Activity:
        live = self.registry.find(shown.record.id)
        return (
            "busy"
            if live and live.queue.busy
            else "idle"
            if live and live.kernel and live.kernel.alive
            else "hibernated"
        )


def _load(db: Connection, caller: Caller, session_id: str) -> Loaded:
    record = sessions.get(db, session_id, caller)
    return record, budgets.get(db, record.budget_id)


def _after(rollback: Rollback | None, session: Session) -> Session:
    if rollback:
        session.replayed, session.differed = rollback.route.cells, rollback.differed
        session.warnings, session.autosaved = rollback.warnings, rollback.autosaved
    return session


def _check_changeable(old: Limits, new: Limits) -> None:
    for name in ("processes", "disk_mb"):
        if getattr(new, name) != getattr(old, name):
            raise InvalidField(f"limits.{name}", "is fixed for a session's life")
    if new.memory_mb < old.memory_mb:
        raise InvalidField("limits.memory_mb", f"can only be raised; it is {old.memory_mb}")
