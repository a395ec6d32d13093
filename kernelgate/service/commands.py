"""Commands as clients know them: an execution in the foreground, a process in the background."""

import codecs
from collections.abc import Awaitable, Callable

from sqlalchemy import Connection

from kernelgate.accounts import abuse
from kernelgate.errors import NeedsRestart, NotFound, Refusal
from kernelgate.executions.output import Output
from kernelgate.feedback.render import render
from kernelgate.feedback.text import cut_notice
from kernelgate.schemas.commands import (
    SHOWN_CHARS,
    Command,
    CommandQuery,
    CommandRequest,
    Invocation,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    RunningCommand,
    RunningCommands,
)
from kernelgate.schemas.executions import (
    UNFINISHED,
    ExecuteRequest,
    Execution,
    SessionChoice,
)
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Processes
from kernelgate.sessions.admission import Order, check_code_size
from kernelgate.settings import Settings
from kernelgate.store import budgets, executions, sessions
from kernelgate.store.database import Database
from kernelgate.store.executions import ExecutionRecord

_USUAL_WAIT_S = 25


class SessionCommands:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        processes: Processes,
        queue: Callable[[Order, Message], Awaitable[tuple[Execution, Refusal | None]]],
        execution: Callable[[Caller, str, float], Awaitable[Execution]],
    ) -> None:
        self._settings = settings
        self._db = db
        self._processes = processes
        self._queue = queue
        self._execution = execution

    async def run(
        self,
        caller: Caller,
        where: SessionChoice,
        request: CommandRequest,
        *,
        resendable: bool = False,
        counted: bool = True,
    ) -> Command:
        check_code_size(request.command, "command")
        if request.background:
            assert where.session_id
            return await self._start(caller, where.session_id, request)
        if request.stdin:
            await abuse.screen(self._db, self._settings.abuse, caller, request.stdin)
        cell = ExecuteRequest.model_construct(
            **dict(where),
            **request.model_dump(include={"timeout_s", "atomic", "idempotency_key"}),
            code=request.command,
            tools=request.tools,
            tool_timeout_s=request.tool_timeout_s,
            wait_s=_USUAL_WAIT_S if request.wait_s is None else request.wait_s,
        )
        options = request.model_dump(include={"cwd", "env", "stdin"}, exclude_none=True)
        order = Order(caller, cell, resendable=resendable, counted=counted, command=options)
        execution, refusal = await self._queue(order, Message.execute_request(request.command))
        if refusal:
            raise refusal
        return _in_foreground(execution, await self._db.read(executions.get, execution.id))

    async def get(
        self, caller: Caller, session_id: str, command_id: str, query: CommandQuery
    ) -> Command:
        if record := await self._db.read(_foreground, caller, session_id, command_id):
            return _in_foreground(await self._execution(caller, record.id, query.wait_s), record)
        asked = ProcessQuery(offset=query.offset, wait_s=query.wait_s, until="end", files=True)
        output = await self._processes.read(caller, session_id, command_id, asked)
        assert output
        left = await self._db.read(_iterations_left, session_id)
        command = _in_background(output, session_id, query.offset, left)
        command.feedback = render(command, self._settings.feedback_chars)
        return command

    async def stop(self, caller: Caller, session_id: str, command_id: str) -> Command:
        record = await self._db.read(_foreground, caller, session_id, command_id)
        if record is None:
            await self._processes.control(caller, session_id, command_id, ProcessControl(stop=True))
        elif record.status in UNFINISHED:
            await self._processes.interrupt(caller, session_id, command_id)
        # One that is queued ends only at its turn.
        running = record and record.status == "running"
        wait_s = self._settings.interrupt_grace_s + 10 if running else 0
        return await self.get(caller, session_id, command_id, CommandQuery(wait_s=wait_s))

    async def running(self, caller: Caller, session_id: str) -> RunningCommands:
        try:
            processes = await self._processes.list(caller, session_id)
        except NeedsRestart:
            processes = []
        found = [
            RunningCommand(**process.model_dump(), background=True)
            for process in processes
            if process.status == "running"
        ]
        found += [
            RunningCommand(
                id=record.id,
                command=record.code[:SHOWN_CHARS],
                status="queued" if record.status == "queued" else "running",
                background=False,
            )
            for record in await self._db.read(executions.unfinished, session_id)
            if record.command is not None
        ]
        return RunningCommands(commands=found)

    async def _start(self, caller: Caller, session_id: str, request: CommandRequest) -> Command:
        shared = {*Invocation.model_fields, "timeout_s", "idempotency_key"}
        started = ProcessRequest(**request.model_dump(include=shared))
        process = await self._processes.start(caller, session_id, started)
        query = CommandQuery(wait_s=request.wait_s or 0)
        return await self.get(caller, session_id, process.id, query)


def _foreground(
    db: Connection, caller: Caller, session_id: str, command_id: str
) -> ExecutionRecord | None:
    sessions.get(db, session_id, caller)
    try:
        record = executions.get(db, command_id)
    except NotFound:
        return None
    return record if record.session_id == session_id and record.command is not None else None


def _iterations_left(db: Connection, session_id: str) -> int:
    return budgets.get(db, sessions.get(db, session_id).budget_id).iterations_left


def _in_foreground(execution: Execution, record: ExecutionRecord) -> Command:
    return Command(**dict(execution), command=record.code[:SHOWN_CHARS])


def _in_background(
    found: ProcessOutput, session_id: str, asked_offset: int, iterations_left: int
) -> Command:
    process, output, next_offset = found.process, Output(), found.next_offset
    dropped = max(found.offset - asked_offset, 0)
    for name in ("stdout", "stderr"):
        data = b"".join(chunk.data for chunk in found.chunks if chunk.stream == name)
        # Half a character at the very end is left for the next read.
        growing = process.status == "running" and data and found.chunks[-1].stream == name
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        text = decoder.decode(data, final=not growing)
        next_offset -= min(len(decoder.getstate()[0]), len(found.chunks[-1].data) if data else 0)
        output.add_streams({name: cut_notice(dropped) + text if dropped and text else text})
    outcome = output.summary()
    outcome.exit_code, outcome.duration_ms = process.exit_code, process.duration_ms
    outcome.iterations_left = iterations_left
    if dropped:
        outcome.truncated = True
        outcome.warnings.append(
            f"{dropped:,} bytes of earlier output were dropped, since only the last megabyte is "
            "kept. To keep all of it, redirect it to a file."
        )
    if found.offset < asked_offset:
        outcome.warnings.append(
            "It has less output than `offset`: the session may have gone back to a checkpoint."
        )
    return Command(
        **dict(outcome),
        id=process.id,
        session_id=session_id,
        version=None,
        status=process.status,
        command=process.command,
        background=True,
        pid=process.pid,
        next_offset=next_offset,
    )
