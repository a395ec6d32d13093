"""The service on one machine."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.accounts.access import LocalRateLimiter
from kernelgate.errors import Conflict, InvalidField, NotFound, Refusal, SandboxError
from kernelgate.executions.cell import Job
from kernelgate.executions.recovery import recover
from kernelgate.executions.runner import INTERRUPTED
from kernelgate.kernels import wire
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.kernel_pool import KernelPool
from kernelgate.kernels.languages import Languages
from kernelgate.runs.local import LocalRuns
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.executions import MAX_WAIT_S, CellRequest, Execution
from kernelgate.schemas.files import File, check_path
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Event, Message
from kernelgate.schemas.policies import Policy
from kernelgate.schemas.sessions import (
    Caller,
    ForkRequest,
    RollbackRequest,
    Session,
    SessionChange,
    SessionRequest,
)
from kernelgate.service.base import BaseService, Shown
from kernelgate.service.interface import Health
from kernelgate.sessions import forking, ledger, purging, views
from kernelgate.sessions import rollback as travel
from kernelgate.sessions.admission import Admitted, Order, admit, charge_hourly, open_new
from kernelgate.sessions.checkpoints.store import CheckpointStore
from kernelgate.sessions.context import Context
from kernelgate.sessions.registry import Registry
from kernelgate.sessions.session import LiveSession
from kernelgate.settings import Settings
from kernelgate.store import budgets, executions, keys, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks, wait_briefly

Loaded = tuple[SessionRecord, BudgetRecord]

# A kernel would also run code that came on the control channel, outside any cell's limits.
_SENT_AT_ONCE = {
    "control": ("kernel_info_request", "usage_request"),
    "stdin": ("input_reply",),
}


class LocalService(BaseService):
    """Its calls must run to their end: a front door never cancels one when its client hangs up."""

    def __init__(self, context: Context) -> None:
        compatible = context.vault.compatible
        super().__init__(
            context.settings, context.store, context.languages, compatible, LocalRateLimiter()
        )
        self.runs = LocalRuns(
            context.settings,
            context.store,
            context.jail,
            context.languages,
            context.capacity,
            context.tasks,
        )
        self.context = context
        self.registry = Registry(context)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls,
        settings: Settings,
        store: Store,
        jail: Jail,
        languages: Languages,
        on_news: Callable[[str], None] = lambda _: None,
    ) -> AsyncIterator["LocalService"]:
        """Precondition: no other server is using the store, or the store has a worker's lease."""
        capacity = Capacity(jail, settings.max_sandboxes)
        supply = KernelPool(settings, jail, store, capacity)
        vault = CheckpointStore(settings, store, jail)
        context = Context(
            settings, store, jail, languages, capacity, supply, vault, Tasks(), on_news
        )
        service = cls(context)
        if store.lease.worker_id is None:
            await store.db.write(recover, settings)
            await purging.recover(store)
            await store.sweep()
        await vault.release_runtimes()
        async with contextlib.AsyncExitStack() as undo:
            undo.push_async_callback(jail.destroy_all)
            undo.push_async_callback(context.tasks.cancel)
            undo.push_async_callback(supply.close)
            await supply.open(languages)
            await service.runs.open()
            undo.push_async_callback(service.runs.close)
            context.tasks.start(service.registry.tend())
            yield service

    async def drain(self) -> None:
        self.draining = True
        await self.context.supply.close()
        await asyncio.gather(self.registry.drain(), self.runs.drain())

    async def health(self) -> Health:
        return Health(
            status="draining" if self.draining else "ok",
            sandboxes=len(self.context.jail.sandboxes),
            warm={**self.context.supply.warm(), "runs": self.runs.warm()},
            queued=self.registry.queued() + self.runs.queued(),
        )

    async def execution(self, caller: Caller, execution_id: str, wait_s: float) -> Execution:
        # Looked up first: a job that finishes during the query has left the registry after it.
        job = self.registry.jobs.get(execution_id)
        record = await self._db.read(executions.get, execution_id, caller)
        job = job or self.registry.jobs.get(execution_id)
        return await self._await(job, wait_s) if job else views.stored_execution(record)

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
            async with contextlib.aclosing(live.events.read(after)) as stream:
                async for event in stream:
                    yield event

    async def create_session(self, caller: Caller, request: SessionRequest) -> Session:
        self._refuse_if_draining()
        language = self._languages.with_kernel(request.language)
        settings, interactive = self._settings, request.interactive

        def allow(db: Connection) -> Policy:
            policy = quotas.admit(db, caller.key_id, settings)
            quotas.admit_session(db, caller.key_id, policy)
            return policy

        policy = await self._db.read(allow)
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
            session = open_new(db, budget, request.conversation_id, language.name, limits, policy)
            return self._held(db, session, budget)

        # The kernel comes first, so that a refusal leaves no session and renews no budget.
        async with self.registry.warden.line(caller.key_id):
            kernel = await self.context.supply.fresh(language, limits, policy.jail_profile)
        async with kernel.starting():
            record, budget = await self._db.write(create)
            live = self.registry.get(record, budget)
            async with live.turn(), live.keeper.workspace.locked():
                if live.keeper.kernel is None:
                    directory = await live.keeper.workspace.lay_out(kernel, {}, {})
                    live.keeper.adopt(kernel, directory, restored=False)
        if live.keeper.kernel is not kernel:
            await kernel.stop()
        return self._view(Shown(record, budget, 0, busy=False))

    async def change_session(
        self, caller: Caller, session_id: str, change: SessionChange
    ) -> Session:
        def store(db: Connection) -> Loaded:
            record, budget = ledger.open_session(db, session_id)
            settings = self._settings
            policy = quotas.policy_of(keys.get(db, caller.key_id), settings)
            settings.limits.under(policy.limits).resolve(change.limits, "limits.")
            limits = settings.limits.resolve(change.limits, "limits.", record.limits)
            _check_changeable(record.limits, limits)
            caps = settings.budget.under(policy.budget).resolve(
                change.budget, "budget.", budget.caps
            )
            sessions.change(db, session_id, limits=limits.model_dump())
            budgets.set_caps(db, budget.id, caps)
            return _load(db, caller, session_id)

        live = await self._open(caller, session_id)
        # The lock keeps out a kernel that is being started under the old limits.
        async with live.keeper.workspace.locked():
            record, live.meter.budget = await self._db.write(store)
            if kernel := live.keeper.kernel:
                with contextlib.suppress(SandboxError):
                    await kernel.apply(record.limits)
        return await self.session(caller, session_id)

    async def end_session(self, caller: Caller, session_id: str, *, purge: bool) -> None:
        live = self.registry.get(*await self._db.read(_load, caller, session_id))
        await live.end("deleted", purge=purge)

    async def interrupt(self, caller: Caller, session_id: str) -> Session:
        record, budget = await self._db.read(_load, caller, session_id)
        if record.end_reason:
            raise views.ended(record.id, record.end_reason)
        await self.registry.get(record, budget).interrupt(INTERRUPTED)
        return await self.session(caller, session_id)

    async def restart(self, caller: Caller, session_id: str) -> Session:
        live = await self._open(caller, session_id)
        async with self._starting(caller):
            await live.restart()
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
        async with live.turn(), self._starting(caller):
            # What is left behind stays reachable.
            await live.keeper.protect()
            await travel.go(self.context, live, request.version, request.replay)
        return await self.session(caller, session_id)

    async def fork(self, caller: Caller, session_id: str, request: ForkRequest) -> Session:
        self._refuse_if_draining()
        context, version = self.context, request.version
        source = self.registry.get(*await self._db.read(_load, caller, session_id))
        restorable = await self._db.read(context.vault.restorable, session_id, [version or 0])
        async with contextlib.AsyncExitStack() as stack:
            if version is None or version not in (0, *restorable):
                await stack.enter_async_context(source.turn())
                await source.keeper.protect()
            if version is not None:
                await self._db.read(travel.plan, context.vault, session_id, version, request.replay)
            record, budget = await forking.create(
                context.store, self._settings, session_id, request
            )
        live = self.registry.get(record, budget)
        try:
            async with live.turn(), self._starting(caller):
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

    def enqueue(self, admitted: Admitted, options: CellRequest, message: Message) -> Job:
        live = self.registry.get(admitted.session, admitted.budget)
        record = admitted.execution
        job = self.registry.jobs[record.id] = live.submit(record, options, message)
        return job

    async def _queue(self, order: Order, message: Message) -> tuple[Execution, Refusal | None]:
        admitted = await self._db.write(admit, order, self._settings, self._languages)
        wait_s = order.request.wait_s
        if admitted.repeated:
            return await self.execution(order.caller, admitted.execution.id, wait_s), None
        job = self.enqueue(admitted, order.request, message)
        execution = await self._await(job, wait_s)
        return execution, job.refusal if job.finished.is_set() else None

    async def _await(self, job: Job, wait_s: float) -> Execution:
        if wait_s:
            await wait_briefly(job.finished, min(wait_s, MAX_WAIT_S))
        live = self.registry.find(job.record.session_id)
        ahead = live.jobs[0] if live and live.jobs else job
        return job.view(None if ahead is job else ahead.record.id)

    async def _open(self, caller: Caller, session_id: str) -> LiveSession:
        self._refuse_if_draining()
        record, budget = await self._db.read(_load, caller, session_id)
        live = self.registry.get(record, budget)
        # While the last iteration runs, its cell may still be given input.
        if reason := record.end_reason or (None if live.jobs else budget.spent()):
            raise views.ended(record.id, reason)
        return live

    @contextlib.asynccontextmanager
    async def _starting(self, caller: Caller) -> AsyncIterator[None]:
        """Around a request that starts a sandbox for a session that exists."""
        await self._db.read(quotas.may_run, caller.key_id, self._settings)
        async with self.registry.warden.line(caller.key_id):
            yield

    def _held(self, db: Connection, new: SessionRecord, budget: BudgetRecord) -> Loaded:
        """In a cluster, a session that is made here starts out under this worker's lease."""
        if worker_id := self.context.store.lease.worker_id:
            sessions.change(db, new.id, worker_id=worker_id)
        return new, budget

    def _activity(self, shown: Shown) -> views.Activity:
        live = self.registry.find(shown.record.id)
        return live.activity if live else "hibernated"


def _load(db: Connection, caller: Caller, session_id: str) -> Loaded:
    record = sessions.get(db, session_id, caller)
    return record, budgets.get(db, record.budget_id)


def _check_changeable(old: Limits, new: Limits) -> None:
    for name in ("processes", "disk_mb"):
        if getattr(new, name) != getattr(old, name):
            raise InvalidField(f"limits.{name}", "is fixed for a session's life")
    if new.memory_mb < old.memory_mb:
        raise InvalidField("limits.memory_mb", f"can only be raised; it is {old.memory_mb}")
