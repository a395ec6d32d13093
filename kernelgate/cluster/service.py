"""The service as a stateless gateway has it: the store, and workers for the rest."""

import asyncio
import contextlib
import tempfile
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from sqlalchemy import Connection

from kernelgate.cluster import notifications
from kernelgate.cluster.bus import Bus
from kernelgate.cluster.ports import ClusterPorts
from kernelgate.cluster.processes import ClusterProcesses
from kernelgate.cluster.router import Router
from kernelgate.cluster.runs import ClusterRuns
from kernelgate.cluster.tickets import CellTicket
from kernelgate.cluster.worker_api import WorkerApi
from kernelgate.errors import NotFound, Refusal, TooLarge, Unavailable
from kernelgate.executions import responses
from kernelgate.kernels import wire
from kernelgate.kernels.languages import Languages
from kernelgate.schemas.executions import (
    MAX_WAIT_S,
    UNFINISHED,
    CellRequest,
    Execution,
    ToolResults,
)
from kernelgate.schemas.files import File
from kernelgate.schemas.messages import Event, Message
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
from kernelgate.service import tool_results
from kernelgate.service.base import BaseService, Shown
from kernelgate.service.commands import SessionCommands
from kernelgate.service.interface import Health
from kernelgate.service.responses import Activity
from kernelgate.sessions import recovery
from kernelgate.sessions.admission import Admitted, Order, admit
from kernelgate.settings import Settings
from kernelgate.store import budgets, executions, orders, sessions, tool_calls
from kernelgate.store import journal as events
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.store import Store


class ClusterService(BaseService):
    def __init__(self, settings: Settings, store: Store, languages: Languages, bus: Bus) -> None:
        self._router = router = Router(settings, store, bus)
        super().__init__(settings, store, languages, router.membership.compatible, bus)
        self.runs = ClusterRuns(settings, store.db, languages, router)
        self.ports = ClusterPorts(store.db, router)
        self.processes = ClusterProcesses(store.db, router)
        self.commands = SessionCommands(
            settings, store.db, self.processes, self._screened, self.execution
        )
        self._store = store

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, settings: Settings, store: Store, languages: Languages, bus: Bus
    ) -> AsyncIterator["ClusterService"]:
        service = cls(settings, store, languages, bus)
        async with service._router.listening():
            yield service

    async def drain(self) -> None:
        """Callers who are waiting get their answer as it stands, and can poll another gateway."""
        self.draining = self._router.draining = True

    async def health(self) -> Health:
        membership = self._router.membership
        if not membership.serving:
            await membership.refresh()
        reports = [Health.model_validate_json(worker.health) for worker in membership.alive]
        warm = Counter[str]()
        for report in reports:
            warm.update(report.warm)
        return Health(
            status="draining" if self.draining else "ok" if membership.serving else "no_worker",
            sandboxes=sum(report.sandboxes for report in reports),
            warm=warm,
            preparing=sum(report.preparing for report in reports),
            queued=await self._db.read(orders.waiting),
            workers=len(membership.serving),
        )

    async def execution(self, caller: Caller, execution_id: str, wait_s: float) -> Execution:
        record = await self._db.read(executions.get, execution_id, caller)
        return (await self._await(record, wait_s))[0]

    async def answer_tools(
        self, caller: Caller, execution_id: str, results: ToolResults, session_id: str | None = None
    ) -> Execution:
        record = await self._db.read(tool_results.find, caller, execution_id, session_id)
        if record.status == "running":
            # The worker waits too. From the store, each round would read all the earlier ones.
            return await self._router.call_holder(
                WorkerApi.answer_tools, caller, record.session_id, record.id, results
            )
        await self._db.read(tool_results.check_repeated, record.id, results)
        return (await self._await(record, 0))[0]

    async def events(
        self, caller: Caller, session_id: str, after: int
    ) -> AsyncGenerator[Event, None]:
        await self._db.read(sessions.get, session_id, caller)
        with contextlib.suppress(NotFound):
            while True:
                changed = self._router.subscriptions.subscribe(session_id)
                batch, ended = await self._db.read(events.page, session_id, after)
                for event in batch:
                    after = event.seq
                    yield event
                    if events.is_last(event):
                        return
                if not batch:
                    if ended:
                        return
                    await notifications.wait(changed)

    async def send(self, caller: Caller, session_id: str, message: Message) -> None:
        wire.check_size(message)
        await self._router.call_holder(WorkerApi.send, caller, session_id, message)

    async def create_session(self, caller: Caller, request: SessionRequest) -> Session:
        self._refuse_if_draining()
        return await self._router.call_any(WorkerApi.create_session, caller, request)

    async def change_session(
        self, caller: Caller, session_id: str, change: SessionChange
    ) -> Session:
        return await self._router.call_holder(WorkerApi.change_session, caller, session_id, change)

    async def end_session(
        self, caller: Caller, session_id: str, *, purge: bool, save: bool = True
    ) -> None:
        await self._router.call_holder(WorkerApi.end_session, caller, session_id, purge, save)

    async def interrupt(self, caller: Caller, session_id: str) -> Session:
        return await self._router.call_holder(WorkerApi.interrupt, caller, session_id)

    async def restart(self, caller: Caller, session_id: str) -> Session:
        return await self._router.call_holder(WorkerApi.restart, caller, session_id)

    async def checkpoint(self, caller: Caller, session_id: str) -> Session:
        return await self._router.call_holder(WorkerApi.checkpoint, caller, session_id)

    async def hibernate(self, caller: Caller, session_id: str) -> Session:
        return await self._router.call_holder(WorkerApi.hibernate, caller, session_id)

    async def rollback(self, caller: Caller, session_id: str, request: RollbackRequest) -> Session:
        return await self._router.call_holder(WorkerApi.rollback, caller, session_id, request)

    async def fork(self, caller: Caller, session_id: str, request: ForkRequest) -> Session:
        return await self._router.call_holder(WorkerApi.fork, caller, session_id, request)

    async def forks(self, caller: Caller, session_id: str, request: ForksRequest) -> Forks:
        return await self._router.call_holder(WorkerApi.forks, caller, session_id, request)

    async def copy_file(
        self, caller: Caller, session_id: str, path: str, source_id: str, source_path: str
    ) -> File:
        return await self._router.call_holder(
            WorkerApi.copy_file, caller, session_id, path, source_id, source_path
        )

    async def delete_file(self, caller: Caller, session_id: str, path: str) -> None:
        await self._router.call_holder(WorkerApi.delete_file, caller, session_id, path)

    async def upload(
        self, caller: Caller, session_id: str, path: str, chunks: AsyncIterator[bytes]
    ) -> File:
        disk_mb = (await self._db.read(sessions.get, session_id, caller)).limits.disk_mb
        size = 0
        try:
            with tempfile.TemporaryDirectory(prefix="upload-", dir=self._settings.data) as folder:
                with await asyncio.to_thread(open, Path(folder, "file"), "wb") as file:
                    async for chunk in chunks:
                        if (size := size + len(chunk)) > disk_mb << 20:
                            raise TooLarge(
                                f"{path!r} does not fit the session's disk of {disk_mb} MB"
                            )
                        await asyncio.to_thread(file.write, chunk)
                blob = await asyncio.to_thread(self._store.blobs.put_file, Path(folder, "file"))
        except OSError as error:
            raise Unavailable("the server cannot store the file") from error
        try:
            return await self._router.call_holder(
                WorkerApi.upload, caller, session_id, path, blob, size
            )
        finally:
            await self._store.delete_blobs([blob])

    async def _queue(self, order: Order, message: Message) -> tuple[Execution, Refusal | None]:
        request, router = order.request, self._router
        options = CellRequest(code="", snippet=request.snippet, checkpoint=request.checkpoint)
        ticket = CellTicket(options=options, message=message).model_dump_json()
        queue_refusal = await router.queue_refusal()

        def enqueue(db: Connection) -> tuple[Admitted, str | None]:
            admitted = admit(db, order, self._settings, self._languages)
            if admitted.repeated:
                return admitted, None
            if queue_refusal:
                raise queue_refusal
            session = admitted.session
            orders.add(db, admitted.execution.id, session.key_id, session.id, ticket)
            return admitted, router.stream_of(db, session)

        admitted, stream = await self._db.write(enqueue)
        if stream:
            await router.send(stream, WorkerApi.pick_up, admitted.session.id)
        execution, refusal = await self._await(admitted.execution, request.wait_s)
        return execution, None if admitted.repeated else refusal

    async def _await(
        self, record: ExecutionRecord, wait_s: float
    ) -> tuple[Execution, Refusal | None]:
        deadline = time.monotonic() + min(wait_s, MAX_WAIT_S)
        while record.status in UNFINISHED:
            changed = self._router.subscriptions.subscribe(record.session_id)
            if (left_s := deadline - time.monotonic()) <= 0 or self.draining or record.waiting:
                record, view = await self._db.read(self._progress, record.id)
                if view:
                    return view, None
            else:
                record = await self._db.read(executions.get, record.id)
                if record.status in UNFINISHED and not record.waiting:
                    await notifications.wait(changed, left_s)
        return responses.stored_execution(record), Refusal.load(
            record.refusal
        ) if record.refusal else None

    def _progress(self, db: Connection, id: str) -> tuple[ExecutionRecord, Execution | None]:
        record = executions.get(db, id)
        if record.status not in UNFINISHED:
            return record, None
        outcome = recovery.stored_output(db, id).summary()
        budget = budgets.get(db, sessions.get(db, record.session_id).budget_id)
        outcome.iterations_left = budget.iterations_left
        awaited = []
        if record.tools:
            made = tool_calls.of_execution(db, id)
            outcome.tool_calls_made = len(made.calls)
            awaited = made.unanswered if record.waiting else []
        first = executions.first_unfinished(db, record.session_id)
        return record, responses.unfinished(
            record,
            record.version,
            outcome,
            begun=record.status == "running",
            queued_behind=None if first == id else first,
            tool_calls=awaited,
            feedback_chars=self._settings.feedback_chars,
        )

    def _activity(self, shown: Shown) -> Activity:
        if shown.record.worker_id is None:
            return "busy" if shown.busy else "hibernated"
        return "busy" if shown.busy or shown.record.replaying else "idle"
