"""What a gateway can ask of a worker. Arguments and results travel as JSON, by their types."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from sqlalchemy import Connection

from kernelgate.cluster.leases import Leases
from kernelgate.cluster.membership import abandon_cells
from kernelgate.cluster.served_ports import PortHandle, ServedPorts
from kernelgate.cluster.tickets import CellTicket
from kernelgate.errors import Moved
from kernelgate.schemas.commands import (
    Process,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    Usage,
)
from kernelgate.schemas.executions import Execution, ToolResults
from kernelgate.schemas.files import File
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.schemas.messages import Message
from kernelgate.schemas.runs import Run, RunEvent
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
from kernelgate.service.local import LocalService
from kernelgate.sessions.admission import Admitted
from kernelgate.store import budgets, executions, orders, sessions

_FOLLOW_S = 1.5
_GATHER_S = 0.01


class WorkerApi:
    def __init__(self, service: LocalService, leases: Leases) -> None:
        self._service = service
        self._store = service.context.store
        self._leases = leases
        self._ports = ServedPorts(service)

    async def pick_up(self, session_id: str) -> None:
        """Give the session those of its cells that it does not have yet, in order."""
        service, db = self._service, self._store.db
        async with self._holding(session_id, release=False), self._leases.lock(session_id):
            # Noted before the query: a cell that ends during it must not look new.
            live = service.registry.find(session_id)
            known = {cell.record.id for cell in live.queue.cells} if live else set()
            found = await db.read(_cells, session_id, known)
            if any(admitted.execution.status == "running" for admitted, _ in found):
                # Its end could not be stored. It is marked lost once the session is idle.
                if not known:
                    await db.write(abandon_cells, session_id, service.context.settings)
            elif not service.draining:
                for admitted, ticket in found:
                    service.enqueue(admitted, ticket.options, ticket.message)

    async def create_session(self, caller: Caller, request: SessionRequest) -> Session:
        self._refuse_if_draining()
        return await self._service.create_session(caller, request)

    async def change_session(
        self, caller: Caller, session_id: str, change: SessionChange
    ) -> Session:
        async with self._holding(session_id):
            return await self._service.change_session(caller, session_id, change)

    async def end_session(
        self, caller: Caller, session_id: str, purge: bool, save: bool = True
    ) -> None:
        # Cells that are still in the queue are refused ahead of the session's last event.
        await self.pick_up(session_id)
        async with self._holding(session_id):
            await self._service.end_session(caller, session_id, purge=purge, save=save)

    async def interrupt(self, caller: Caller, session_id: str) -> Session:
        with contextlib.suppress(Moved):
            await self.pick_up(session_id)
        async with self._leases.holding(session_id):
            return await self._service.interrupt(caller, session_id)

    async def send(self, caller: Caller, session_id: str, message: Message) -> None:
        async with self._leases.holding(session_id):
            await self._service.send(caller, session_id, message)

    async def answer_tools(
        self, caller: Caller, session_id: str, execution_id: str, results: ToolResults
    ) -> Execution:
        async with self._leases.holding(session_id):
            return await self._service.answer_tools(caller, execution_id, results, session_id)

    async def restart(self, caller: Caller, session_id: str) -> Session:
        async with self._after_its_cells(session_id):
            return await self._service.restart(caller, session_id)

    async def checkpoint(self, caller: Caller, session_id: str) -> Session:
        async with self._after_its_cells(session_id):
            return await self._service.checkpoint(caller, session_id)

    async def hibernate(self, caller: Caller, session_id: str) -> Session:
        async with self._after_its_cells(session_id):
            return await self._service.hibernate(caller, session_id)

    async def rollback(self, caller: Caller, session_id: str, request: RollbackRequest) -> Session:
        async with self._after_its_cells(session_id):
            return await self._service.rollback(caller, session_id, request)

    async def fork(self, caller: Caller, session_id: str, request: ForkRequest) -> Session:
        async with self._after_its_cells(session_id):
            return await self._service.fork(caller, session_id, request)

    async def forks(self, caller: Caller, session_id: str, request: ForksRequest) -> Forks:
        async with self._after_its_cells(session_id):
            return await self._service.forks(caller, session_id, request)

    async def upload(
        self, caller: Caller, session_id: str, path: str, blob: str, size: int
    ) -> File:
        """The gateway has put the bytes in a blob, which it deletes afterwards."""
        async with self._holding(session_id):
            chunks = self._store.read_blob(blob, size)
            return await self._service.upload(caller, session_id, path, chunks)

    async def copy_file(
        self, caller: Caller, session_id: str, path: str, source_id: str, source_path: str
    ) -> File:
        async with self._holding(session_id):
            return await self._service.copy_file(caller, session_id, path, source_id, source_path)

    async def delete_file(self, caller: Caller, session_id: str, path: str) -> None:
        async with self._holding(session_id):
            await self._service.delete_file(caller, session_id, path)

    async def connect_port(self, caller: Caller, session_id: str, port: int) -> PortHandle:
        async with self._holding(session_id, release=False):
            return await self._ports.connect(caller, session_id, port)

    async def read_port(self, id: str) -> str | None:
        return await self._ports.read(id)

    async def write_port(self, id: str, data: str) -> None:
        await self._ports.write(id, data)

    async def close_port(self, id: str) -> None:
        self._ports.close(id)

    async def start_process(
        self, caller: Caller, session_id: str, request: ProcessRequest
    ) -> Process:
        async with self._holding(session_id):
            return await self._service.processes.start(caller, session_id, request)

    async def list_processes(self, caller: Caller, session_id: str) -> list[Process]:
        async with self._holding(session_id):
            return await self._service.processes.list(caller, session_id)

    async def read_process(
        self, caller: Caller, session_id: str, process_id: str, query: ProcessQuery
    ) -> ProcessOutput | None:
        async with self._holding(session_id):
            return await self._service.processes.read(caller, session_id, process_id, query)

    async def control_process(
        self, caller: Caller, session_id: str, process_id: str, control: ProcessControl
    ) -> Process | None:
        async with self._holding(session_id):
            return await self._service.processes.control(caller, session_id, process_id, control)

    async def call_files(self, caller: Caller, session_id: str, call: FileCall) -> FileReply | None:
        async with self._holding(session_id):
            return await self._service.processes.call_files(caller, session_id, call)

    async def usage(self, caller: Caller, session_id: str) -> Usage | None:
        async with self._holding(session_id):
            return await self._service.processes.usage(caller, session_id)

    async def interrupt_execution(self, caller: Caller, session_id: str, execution_id: str) -> None:
        async with self._after_its_cells(session_id):
            await self._service.processes.interrupt(caller, session_id, execution_id)

    async def run(self, caller: Caller, run_id: str) -> Run | None:
        transcript = self._service.runs.active_transcript(caller, run_id)
        return transcript.view() if transcript else None

    async def run_events(self, caller: Caller, run_id: str, after: int) -> list[RunEvent]:
        """Those that there are, or else the next few."""
        found: list[RunEvent] = []
        if transcript := self._service.runs.active_transcript(caller, run_id):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FOLLOW_S) as timeout:
                    async for event in transcript.follow(after):
                        if not found:
                            timeout.reschedule(asyncio.get_running_loop().time() + _GATHER_S)
                        found.append(event)
        return found

    @contextlib.asynccontextmanager
    async def _after_its_cells(self, session_id: str) -> AsyncIterator[None]:
        """A cell that was acknowledged before a call comes before it, as on one machine."""
        async with self._holding(session_id):
            await self.pick_up(session_id)
            yield

    @contextlib.asynccontextmanager
    async def _holding(self, session_id: str, *, release: bool = True) -> AsyncIterator[None]:
        self._refuse_if_draining()
        try:
            async with self._leases.holding(session_id):
                yield
        finally:
            # Before the answer, since a gateway shows a session that is held as awake.
            if release:
                await self._leases.release(session_id)

    def _refuse_if_draining(self) -> None:
        if self._service.draining:
            raise Moved("the worker is shutting down")


def _cells(db: Connection, session_id: str, known: set[str]) -> list[tuple[Admitted, CellTicket]]:
    new = orders.of_session(db, session_id, known)
    if not new:
        return []
    session = sessions.get(db, session_id)
    budget = budgets.get(db, session.budget_id)
    return [
        (
            Admitted(session, budget, executions.get(db, order.id), repeated=False),
            CellTicket.model_validate_json(order.request),
        )
        for order in new
    ]
