"""Background commands and terminals, on the machine that holds their session.

The sandbox has a process's state and output, so they go wherever a checkpoint goes. The store has
only the fact that it was started, by which a repeat runs nothing and a loss is named.
"""

import contextlib
import uuid
from collections.abc import Awaitable, Callable

from sqlalchemy import Connection

from kernelgate.accounts import abuse, quotas
from kernelgate.accounts.budgets import require_open
from kernelgate.errors import NotFound
from kernelgate.executions.state import INTERRUPTED
from kernelgate.schemas.commands import (
    SHOWN_CHARS,
    Process,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    Usage,
)
from kernelgate.schemas.environment import is_credential
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller
from kernelgate.sessions import passed_env
from kernelgate.sessions.admission import check_code_size
from kernelgate.sessions.processes import Asleep
from kernelgate.sessions.session import LiveSession
from kernelgate.settings import Settings
from kernelgate.store import audit, budgets, records, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.store import Store

_KIND = "process"
_STOP_WAIT_S = 10
_KEYED = uuid.UUID("4f1d6b0e-6f0c-4a53-9d5e-2b7c1a8e3f64")


class LocalProcesses:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        open_session: Callable[[Caller, str], Awaitable[LiveSession]],
    ) -> None:
        self._settings = settings
        self._store = store
        self._db = store.db
        self._open = open_session

    async def start(self, caller: Caller, session_id: str, request: ProcessRequest) -> Process:
        def begin(db: Connection) -> BudgetRecord | None:
            if records.get(db, _KIND, name):
                return None
            session, _ = require_open(db, session_id)
            policy = quotas.admit(db, caller.key_id, self._settings)
            quotas.admit_cell(db, caller.key_id, policy, session_id)
            owner = {"key_id": session.key_id, "session_id": session_id}
            records.put(db, Record(kind=_KIND, name=name, value=lost.model_dump_json(), **owner))
            audit.add(
                db,
                session.key_id,
                "terminal" if request.terminal else "background",
                "started",
                user=session.user,
                session=session_id,
                execution=process_id,
                code_sha256=audit.digest(request.command),
            )
            return budgets.charge(db, session.budget_id, cells=1)

        live = await self._open(caller, session_id)
        check_code_size(request.command, "command")
        for text in filter(None, (request.command, request.stdin)):
            await abuse.screen(self._db, self._settings.abuse, caller, text)
        key = request.idempotency_key
        process_id = str(uuid.uuid5(_KEYED, f"{session_id}:{key}") if key else uuid.uuid4())
        name = f"{session_id}:{process_id}"
        lost = Process(
            id=process_id,
            command=request.command[:SHOWN_CHARS],
            terminal=request.terminal is not None,
            status="lost",
        )
        repeated = await self._db.read(records.get, _KIND, name)
        if not repeated:
            await self._redact_credentials(live, request.env or {})
        if not repeated and (started := await live.processes.start(process_id, request, begin)):
            return started
        found = await live.processes.read(process_id, ProcessQuery(offset=2**61))
        return found.process if found else lost

    async def list(self, caller: Caller, session_id: str) -> list[Process]:
        return await (await self._open(caller, session_id)).processes.list()

    async def read(
        self, caller: Caller, session_id: str, process_id: str, query: ProcessQuery
    ) -> ProcessOutput | None:
        live = await self._open(caller, session_id)
        try:
            found = await live.processes.read(process_id, query)
        except Asleep:
            return None
        if found is None:
            lost = await self._lost(session_id, process_id)
            return ProcessOutput(process=lost, offset=query.offset, chunks=[])
        return found

    async def control(
        self, caller: Caller, session_id: str, process_id: str, control: ProcessControl
    ) -> Process | None:
        live = await self._open(caller, session_id)
        with contextlib.suppress(Asleep):
            found = await live.processes.control(process_id, control)
            if found and control.stop:
                query = ProcessQuery(offset=2**61, wait_s=_STOP_WAIT_S, until="end")
                output = await live.processes.read(process_id, query)
                found = output.process if output else None
            return found or await self._lost(session_id, process_id)
        return None

    async def call_files(self, caller: Caller, session_id: str, call: FileCall) -> FileReply | None:
        with contextlib.suppress(Asleep):
            return await (await self._open(caller, session_id)).processes.call_files(call)
        return None

    async def usage(self, caller: Caller, session_id: str) -> Usage | None:
        with contextlib.suppress(Asleep):
            return await (await self._open(caller, session_id)).processes.usage()
        return None

    async def interrupt(self, caller: Caller, session_id: str, execution_id: str) -> None:
        for cell in (await self._open(caller, session_id)).queue.cells:
            if cell.record.id == execution_id:
                cell.stop(INTERRUPTED)

    async def _redact_credentials(self, live: LiveSession, env: dict[str, str]) -> None:
        def add(db: Connection) -> Limits:
            session, _ = require_open(db, live.id)
            sealed.redact_in(db, session)
            return session.limits

        if credentials := {name: env[name] for name in env if is_credential(name, env[name])}:
            key_id = (await self._db.read(sessions.get, live.id)).key_id
            sealed = await passed_env.seal(self._store, self._settings, key_id, credentials)
            await live.change(add)

    async def _lost(self, session_id: str, process_id: str) -> Process:
        if record := await self._db.read(records.get, _KIND, f"{session_id}:{process_id}"):
            return Process.model_validate_json(record.value)
        raise NotFound(f"the session has no command {process_id[:64]!r}")
