"""Background commands and terminals as a gateway has them: calls to the session's worker."""

from kernelgate.accounts.budgets import ended
from kernelgate.cluster.router import Router
from kernelgate.cluster.worker_api import WorkerApi
from kernelgate.schemas.commands import (
    Process,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    Usage,
)
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.schemas.sessions import Caller
from kernelgate.store import sessions
from kernelgate.store.database import Database


class ClusterProcesses:
    def __init__(self, db: Database, router: Router) -> None:
        self._db = db
        self._call = router.call_holder

    async def start(self, caller: Caller, session_id: str, request: ProcessRequest) -> Process:
        return await self._call(WorkerApi.start_process, caller, session_id, request)

    async def list(self, caller: Caller, session_id: str) -> list[Process]:
        return await self._call(WorkerApi.list_processes, caller, session_id)

    async def read(
        self, caller: Caller, session_id: str, process_id: str, query: ProcessQuery
    ) -> ProcessOutput | None:
        if not query.wake and await self._asleep(caller, session_id):
            return None
        return await self._call(WorkerApi.read_process, caller, session_id, process_id, query)

    async def control(
        self, caller: Caller, session_id: str, process_id: str, control: ProcessControl
    ) -> Process | None:
        return await self._call(WorkerApi.control_process, caller, session_id, process_id, control)

    async def call_files(self, caller: Caller, session_id: str, call: FileCall) -> FileReply | None:
        if not call.wake and await self._asleep(caller, session_id):
            return None
        return await self._call(WorkerApi.call_files, caller, session_id, call)

    async def usage(self, caller: Caller, session_id: str) -> Usage | None:
        if await self._asleep(caller, session_id):
            return None
        return await self._call(WorkerApi.usage, caller, session_id)

    async def interrupt(self, caller: Caller, session_id: str, execution_id: str) -> None:
        await self._call(WorkerApi.interrupt_execution, caller, session_id, execution_id)

    async def _asleep(self, caller: Caller, session_id: str) -> bool:
        """A worker that was asked would take the session, which then shows as awake."""
        session = await self._db.read(sessions.get, session_id, caller)
        if session.end_reason:
            raise ended(session_id, session.end_reason)
        return session.worker_id is None
