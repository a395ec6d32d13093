"""The service on one machine."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from sqlalchemy import Connection

from kernelgate.errors import Conflict, InvalidField, NotFound, Refusal, SandboxError, Unavailable
from kernelgate.kernels import wire
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.kernels.supply import Supply
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.executions import MAX_WAIT_S, CellRequest, ExecuteRequest, Execution
from kernelgate.schemas.files import File, check_path
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Event, Message
from kernelgate.schemas.sessions import (
    Caller,
    ForkRequest,
    RollbackRequest,
    Session,
    SessionChange,
    SessionPage,
    SessionQuery,
    SessionRequest,
)
from kernelgate.sessions import forking, ledger, travel, views
from kernelgate.sessions.admission import Order, admit, charge_hourly
from kernelgate.sessions.archive import StoredArchive
from kernelgate.sessions.cell import INTERRUPTED
from kernelgate.sessions.context import Context
from kernelgate.sessions.job import Job
from kernelgate.sessions.live import LiveSession
from kernelgate.sessions.recovery import recover
from kernelgate.sessions.registry import Registry
from kernelgate.sessions.runs.local import LocalRuns
from kernelgate.sessions.service import Health, KernelInfo
from kernelgate.sessions.vault import Vault
from kernelgate.settings import Settings
from kernelgate.store import budgets, executions, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.events import last_seq
from kernelgate.store.records import StoredRecords
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks, wait_briefly

Loaded = tuple[SessionRecord, BudgetRecord]

# A kernel would also run code that came on the control channel, outside any cell's limits.
_SENT_AT_ONCE = {
    "control": (
        "kernel_info_request",
        "create_subshell_request",
        "delete_subshell_request",
        "list_subshell_request",
        "usage_request",
    ),
    "stdin": ("input_reply",),
}


class LocalService:
    """Its calls must run to their end: a front door never cancels one when its client hangs up."""

    def __init__(self, context: Context) -> None:
        self.archive = StoredArchive(context)
        self.records = StoredRecords(context.store.db)
        self.runs = LocalRuns(context)
        self._context = context
        self._db = context.store.db
        self._settings = context.settings
        self._registry = Registry(context)
        self._draining = False

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, settings: Settings, store: Store, jail: Jail, languages: Languages
    ) -> AsyncIterator["LocalService"]:
        """Precondition: no other server is using the store."""
        capacity = Capacity(jail, settings.max_sandboxes)
        supply = Supply(settings, jail, store, capacity)
        vault = Vault(settings.checkpoints, store, jail)
        context = Context(settings, store, jail, languages, capacity, supply, vault, Tasks())
        service = cls(context)
        await store.db.write(recover, settings.feedback_chars)
        await store.sweep()
        await vault.release_runtimes()
        async with contextlib.AsyncExitStack() as undo:
            undo.push_async_callback(jail.destroy_all)
            undo.push_async_callback(context.tasks.cancel)
            undo.push_async_callback(supply.close)
            await supply.open(languages)
            await service.runs.open()
            undo.push_async_callback(service.runs.close)
            context.tasks.start(service._registry.tend())
            yield service

    async def drain(self) -> None:
        self._draining = True
        await self._context.supply.close()
        await asyncio.gather(self._registry.drain(), self.runs.drain())

    async def health(self) -> Health:
        self._refuse_if_draining()
        sandboxes = len(self._context.jail.sandboxes)
        warm = {**self._context.supply.warm(), "runs": self.runs.warm()}
        return Health(status="ok", sandboxes=sandboxes, warm=warm)

    async def languages(self) -> list[KernelInfo]:
        return await asyncio.to_thread(
            lambda: [*filter(None, map(views.kernel_info, self._context.languages))]
        )

    async def execute(
        self, caller: Caller, request: ExecuteRequest, *, resendable: bool = False
    ) -> Execution:
        order = Order(caller, request, resendable=resendable)
        execution, refusal = await self._queue(order, Message.execute_request(request.code))
        if refusal:
            raise refusal
        return execution

    async def delivered(self, caller: Caller, execution_id: str) -> None:
        await self._db.read(executions.get, execution_id, caller)
        await self._db.write(executions.change, execution_id, undelivered=False)

    async def submit(
        self, caller: Caller, session_id: str, request: Message, cell: CellRequest | None = None
    ) -> Execution:
        content, runs_code = request.content, request.type == "execute_request"
        shown = runs_code and not content.get("silent") and content.get("store_history", True)
        code = content.get("code") if runs_code else f"<{request.type[:100]}>"
        if request.channel != "shell" or not isinstance(code, str):
            raise Refusal("only a shell message can be queued, and a cell needs its `code`")
        wire.check_size(request)
        fields = {**dict(cell or {}), "code": code, "session_id": session_id, "wait_s": 0}
        order = Order(caller, ExecuteRequest.model_construct(**fields), hidden=not shown)
        return (await self._queue(order, request))[0]

    async def execution(self, caller: Caller, execution_id: str, wait_s: float) -> Execution:
        # Looked up first: a job that finishes during the query has left the registry after it.
        job = self._registry.jobs.get(execution_id)
        record = await self._db.read(executions.get, execution_id, caller)
        job = job or self._registry.jobs.get(execution_id)
        return await self._await(job, wait_s) if job else views.stored_execution(record)

    async def send(self, caller: Caller, session_id: str, message: Message) -> None:
        if message.type not in _SENT_AT_ONCE.get(message.channel, ()):
            raise Refusal(f"a {message.type[:100]} is not taken on the {message.channel} channel")
        wire.check_size(message)
        await (await self._open(caller, session_id)).send(message)

    async def events(
        self, caller: Caller, session_id: str, after: int
    ) -> AsyncGenerator[Event, None]:
        live = self._registry.get(*await self._db.read(_load, caller, session_id))
        with contextlib.suppress(NotFound):
            async with contextlib.aclosing(live.events.read(after)) as stream:
                async for event in stream:
                    yield event

    async def create_session(self, caller: Caller, request: SessionRequest) -> Session:
        self._refuse_if_draining()
        language = self._context.languages.with_kernel(request.language)
        settings, interactive = self._settings, request.interactive
        usual_limits = settings.interactive_limits if interactive else None
        usual_budget = settings.interactive_budget if interactive else None
        limits = settings.limits.resolve(request.limits, "limits.", usual_limits)
        caps = settings.budget.resolve(request.budget, "budget.", usual_budget)

        def create(db: Connection) -> Loaded:
            if not request.conversation_id:
                charge_hourly(db, caller, settings)
            budget = budgets.start(db, caller, request.conversation_id, caps)
            session = sessions.create(db, budget, request.conversation_id, language.name, limits)
            return session, budget

        # The kernel comes first, so that a refusal leaves no session and renews no budget.
        kernel = await self._context.supply.fresh(language, limits, None)
        async with kernel.starting():
            record, budget = await self._db.write(create)
            live = self._registry.get(record, budget)
            async with live.turn(), live.keeper.workspace.lock:
                if live.keeper.kernel is None:
                    live.keeper.adopt(kernel, {}, restored=False)
        if live.keeper.kernel is not kernel:
            await kernel.stop()
        return self._view(record, budget, 0)

    async def session(self, caller: Caller, session_id: str) -> Session:
        return self._view(
            *await self._db.read(lambda db: _shown(db, sessions.get(db, session_id, caller)))
        )

    async def sessions(self, caller: Caller, query: SessionQuery) -> SessionPage:
        found = await self._db.read(
            lambda db: [_shown(db, s) for s in sessions.page(db, caller, query)]
        )
        page = [self._view(*loaded) for loaded in found[: query.limit]]
        return SessionPage(sessions=page, next=page[-1].id if len(found) > query.limit else None)

    async def change_session(
        self, caller: Caller, session_id: str, change: SessionChange
    ) -> Session:
        def store(db: Connection) -> Loaded:
            record, budget = ledger.open_session(db, session_id)
            limits = self._settings.limits.resolve(change.limits, "limits.", record.limits)
            _check_changeable(record.limits, limits)
            caps = self._settings.budget.resolve(change.budget, "budget.", budget.caps)
            sessions.change(db, session_id, limits=limits.model_dump())
            budgets.set_caps(db, budget.id, caps)
            return _load(db, caller, session_id)

        live = await self._open(caller, session_id)
        # The lock keeps out a kernel that is being started under the old limits.
        async with live.keeper.workspace.lock:
            record, live.meter.budget = await self._db.write(store)
            if kernel := live.keeper.kernel:
                with contextlib.suppress(SandboxError):
                    await kernel.apply(record.limits)
        return await self.session(caller, session_id)

    async def end_session(self, caller: Caller, session_id: str, *, purge: bool) -> None:
        live = self._registry.get(*await self._db.read(_load, caller, session_id))
        await live.end("deleted", purge=purge)

    async def interrupt(self, caller: Caller, session_id: str) -> Session:
        record, budget = await self._db.read(_load, caller, session_id)
        if record.end_reason:
            raise views.ended(record.id, record.end_reason)
        await self._registry.get(record, budget).interrupt(INTERRUPTED)
        return await self.session(caller, session_id)

    async def restart(self, caller: Caller, session_id: str) -> Session:
        await (await self._open(caller, session_id)).restart()
        return await self.session(caller, session_id)

    async def checkpoint(self, caller: Caller, session_id: str) -> Session:
        live = await self._open(caller, session_id)
        async with live.turn():
            await live.keeper.protect()
        return await self.session(caller, session_id)

    async def hibernate(self, caller: Caller, session_id: str) -> Session:
        live = await self._open(caller, session_id)
        async with live.turn():
            if problem := await live.hibernate(at_any_cost=False):
                raise Conflict(f"the session stays awake, since it cannot be saved: {problem}")
        return await self.session(caller, session_id)

    async def rollback(self, caller: Caller, session_id: str, request: RollbackRequest) -> Session:
        live = await self._open(caller, session_id)
        async with live.turn():
            # What is left behind stays reachable.
            await live.keeper.protect()
            await travel.go(self._context, live, request.version, request.replay)
        return await self.session(caller, session_id)

    async def fork(self, caller: Caller, session_id: str, request: ForkRequest) -> Session:
        self._refuse_if_draining()
        context, version = self._context, request.version
        source = self._registry.get(*await self._db.read(_load, caller, session_id))
        restorable = await self._db.read(context.vault.restorable, session_id)
        async with contextlib.AsyncExitStack() as stack:
            if version is None or version not in (0, *restorable):
                await stack.enter_async_context(source.turn())
                await source.keeper.protect()
            if version is not None:
                await self._db.read(travel.plan, context.vault, session_id, version, request.replay)
            record, budget = await self._db.write(
                forking.create, session_id, request, self._settings
            )
        live = self._registry.get(record, budget)
        try:
            async with live.turn():
                if version is None:
                    await live.keeper.wake()
                else:
                    await travel.go(context, live, version, request.replay)
        except Exception:
            await live.end("deleted", purge=True)
            raise
        return await self.session(caller, record.id)

    async def upload(
        self, caller: Caller, session_id: str, path: str, chunks: AsyncIterator[bytes]
    ) -> File:
        try:
            check_path(path)
        except ValueError as error:
            raise InvalidField("path", str(error)) from error
        live = await self._open(caller, session_id)
        return views.file(await live.keeper.workspace.upload(path, chunks))

    async def delete_file(self, caller: Caller, session_id: str, path: str) -> None:
        await (await self._open(caller, session_id)).keeper.workspace.delete(path)

    async def _queue(self, order: Order, message: Message) -> tuple[Execution, Refusal | None]:
        """Also gives the refusal, if the cell was refused at its turn while the caller waited."""
        self._refuse_if_draining()
        admitted = await self._db.write(admit, order, self._settings, self._context.languages)
        record, request = admitted.execution, order.request
        if admitted.repeated:
            return await self.execution(order.caller, record.id, request.wait_s), None
        live = self._registry.get(admitted.session, admitted.budget)
        job = self._registry.jobs[record.id] = live.submit(record, request, message)
        execution = await self._await(job, request.wait_s)
        return execution, job.refusal if job.finished.is_set() else None

    async def _await(self, job: Job, wait_s: float) -> Execution:
        if wait_s:
            await wait_briefly(job.finished, min(wait_s, MAX_WAIT_S))
        live = self._registry.find(job.record.session_id)
        ahead = live.jobs[0] if live and live.jobs else job
        return job.view(None if ahead is job else ahead.record.id)

    async def _open(self, caller: Caller, session_id: str) -> LiveSession:
        self._refuse_if_draining()
        record, budget = await self._db.read(_load, caller, session_id)
        live = self._registry.get(record, budget)
        # While the last iteration runs, its cell may still be given input.
        if reason := record.end_reason or (None if live.jobs else budget.spent()):
            raise views.ended(record.id, reason)
        return live

    def _view(self, record: SessionRecord, budget: BudgetRecord, last_seq: int) -> Session:
        live = self._registry.find(record.id)
        return views.session(record, budget, live.activity if live else "hibernated", last_seq)

    def _refuse_if_draining(self) -> None:
        if self._draining:
            raise Unavailable("the server is shutting down")


def _load(db: Connection, caller: Caller, session_id: str) -> Loaded:
    record = sessions.get(db, session_id, caller)
    return record, budgets.get(db, record.budget_id)


def _shown(db: Connection, record: SessionRecord) -> tuple[SessionRecord, BudgetRecord, int]:
    return record, budgets.get(db, record.budget_id), last_seq(db, record.id)


def _check_changeable(old: Limits, new: Limits) -> None:
    for name in ("processes", "disk_mb"):
        if getattr(new, name) != getattr(old, name):
            raise InvalidField(f"limits.{name}", "is fixed for a session's life")
    if new.memory_mb < old.memory_mb:
        raise InvalidField("limits.memory_mb", f"can only be raised; it is {old.memory_mb}")
