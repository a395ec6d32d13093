"""Performs the operations that gateways send to this worker."""

import asyncio
import contextlib
from typing import Any

from sqlalchemy import Connection

from kernelgate.cluster import operations as internal
from kernelgate.cluster.leases import Leases
from kernelgate.cluster.membership import abandon_cells
from kernelgate.cluster.served_ports import ServedPorts
from kernelgate.cluster.tickets import CellTicket
from kernelgate.errors import Moved
from kernelgate.schemas.operations import Operation, SessionOperation
from kernelgate.schemas.runs import RunEvent
from kernelgate.schemas.sessions import Caller
from kernelgate.service.local import LocalService
from kernelgate.sessions.admission import Admitted
from kernelgate.sessions.work.execution import ExecutionWork
from kernelgate.store import budgets, executions, orders, sessions

_FOLLOW_S = 1.5
_GATHER_S = 0.01
"""How long to wait for more of a run's events after the first, so that they go together."""


class WorkerApi:
    """Passes each operation to the local service, while this worker holds the session's lease."""

    def __init__(self, service: LocalService, leases: Leases) -> None:
        self._service = service
        self._leases = leases
        self._ports = ServedPorts(service)

    async def perform(self, caller: Caller | None, operation: Operation[Any]) -> Any:
        match operation:
            case internal.PickUp(session_id):
                return await self.pick_up(session_id)
            case internal.ReadPort(id):
                return await self._ports.read(id)
            case internal.WritePort(id, data):
                return await self._ports.write(id, data)
            case internal.ClosePort(id):
                return self._ports.close(id)
        assert caller
        match operation:
            case internal.ReadLiveRun(run_id):
                transcript = self._service.runs.active_transcript(caller, run_id)
                return transcript.view() if transcript else None
            case internal.FollowRun(run_id, after):
                return await self._follow_run(caller, run_id, after)
        if not operation.allowed_at_shutdown:
            self._refuse_if_draining()
        if not isinstance(operation, SessionOperation):
            return await self._service.call(caller, operation)
        try:
            async with self._leases.holding(operation.session_id):
                return await self._perform_in_session(caller, operation)
        finally:
            # This comes before the answer, since a gateway shows a held session as awake.
            await self._leases.release(operation.session_id)

    async def pick_up(self, session_id: str) -> None:
        """Adds the session's stored cells to its queue, in order, unless they are there already."""
        self._refuse_if_draining()
        service, db = self._service, self._service.db
        async with self._leases.holding(session_id), self._leases.lock(session_id):
            # These are noted before the query, so that a cell that ends during it is not new.
            live = service.registry.find(session_id)
            pending = live.queue if live else []
            known = {work.record.id for work in pending if isinstance(work, ExecutionWork)}
            found = await db.read(_cells, session_id, known)
            if any(admitted.execution.status == "running" for admitted, _ in found):
                # Its end could not be stored. It is marked lost once the session is idle.
                if not known:
                    await db.write(abandon_cells, session_id, service.settings)
            elif not service.draining:
                for admitted, ticket in found:
                    service.add_work(admitted, ticket.options, ticket.message)

    async def _perform_in_session(self, caller: Caller, operation: SessionOperation[Any]) -> Any:
        # A shutdown may have begun while the lease was taken, and then `pick_up` refuses.
        excused = operation.allowed_at_shutdown and self._service.draining
        if operation.after_queued_cells and not excused:
            await self.pick_up(operation.session_id)
        match operation:
            case internal.ConnectPort(session_id, port):
                return await self._ports.connect(caller, session_id, port)
            case internal.UploadBlob(session_id, path, blob, size):
                chunks = self._service.store.read_blob(blob, size)
                return await self._service.upload(caller, session_id, path, chunks)
        return await self._service.call(caller, operation)

    async def _follow_run(self, caller: Caller, run_id: str, after: int) -> list[RunEvent]:
        """Returns the run's events after that number, and waits up to `_FOLLOW_S` for the first."""
        found: list[RunEvent] = []
        if transcript := self._service.runs.active_transcript(caller, run_id):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FOLLOW_S) as timeout:
                    async for event in transcript.follow(after):
                        if not found:
                            timeout.reschedule(asyncio.get_running_loop().time() + _GATHER_S)
                        found.append(event)
        return found

    def _refuse_if_draining(self) -> None:
        if self._service.draining:
            raise Moved("the worker is shutting down")


def _cells(db: Connection, session_id: str, known: set[str]) -> list[tuple[Admitted, CellTicket]]:
    """Returns the session's cells in the cluster's queue, except those with a `known` id."""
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
