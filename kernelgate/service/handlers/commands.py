"""Commands as clients know them: an execution in the foreground, a process in the background."""

import codecs
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from kernelgate.errors import NeedsRestart, NotFound
from kernelgate.executions.output import Output
from kernelgate.feedback.render import render
from kernelgate.feedback.text import cut_notice
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import (
    SHOWN_CHARS,
    Command,
    CommandQuery,
    Invocation,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    RunningCommand,
    RunningCommands,
)
from kernelgate.schemas.executions import UNFINISHED, Execution
from kernelgate.schemas.sessions import Caller
from kernelgate.service.handlers import Handlers
from kernelgate.sessions.admission import NewExecution, toolset_of
from kernelgate.store import budgets, executions, sessions
from kernelgate.store.executions import ExecutionRecord

if TYPE_CHECKING:
    from kernelgate.service.base import BaseService

anywhere = Handlers()

_USUAL_WAIT_S = 25


@anywhere.of(op.RunCommand)
async def run_command(service: "BaseService", caller: Caller, run: op.RunCommand) -> Command:
    request, session_id = run.request, run.where.session_id
    if request.background:
        assert session_id
        shared = {*Invocation.model_fields, "timeout_s", "idempotency_key"}
        start = op.StartProcess(session_id, ProcessRequest(**request.model_dump(include=shared)))
        process, query = await service.call(caller, start), CommandQuery(wait_s=request.wait_s or 0)
        return await service.call(caller, op.ReadCommand(session_id, process.id, query))
    await service.screen(caller, command=request.command, stdin=request.stdin)
    env = await service.seal_env(caller, request.env)
    command = request.model_dump(include={"cwd", "env", "stdin", "user"}, exclude_none=True)
    new = NewExecution(
        where=run.where,
        kind="atomic" if request.atomic else "cell",
        code=request.command,
        timeout_s=request.timeout_s,
        idempotency_key=request.idempotency_key,
        resendable=run.resendable,
        iteration="always" if run.counted else "if_capped",
        command=command | {"env": env.digests} if env else command,
        tools=toolset_of(request.tools, request.tool_timeout_s, service.settings),
        env=env,
    )
    wait_s = _USUAL_WAIT_S if request.wait_s is None else request.wait_s
    execution = await service.run_execution(caller, new, wait_s)
    return _in_foreground(execution, await service.db.read(executions.get, execution.id))


@anywhere.of(op.ReadCommand)
async def read_command(service: "BaseService", caller: Caller, read: op.ReadCommand) -> Command:
    session_id, query = read.session_id, read.query
    if record := await service.db.read(_foreground, caller, session_id, read.command_id):
        return _in_foreground(await service.execution(caller, record.id, query.wait_s), record)
    asked = ProcessQuery(offset=query.offset, wait_s=query.wait_s, until="end", files=True)
    output = await service.call(caller, op.ReadProcess(session_id, read.command_id, asked))
    assert output
    left = await service.db.read(_iterations_left, session_id)
    command = _in_background(output, session_id, query.offset, left)
    command.feedback = render(command, service.settings.feedback_chars)
    return command


@anywhere.of(op.StopCommand)
async def stop_command(service: "BaseService", caller: Caller, stop: op.StopCommand) -> Command:
    named = stop.session_id, stop.command_id
    record = await service.db.read(_foreground, caller, *named)
    if record is None:
        await service.call(caller, op.ControlProcess(*named, ProcessControl(stop=True)))
    elif record.status in UNFINISHED:
        await service.call(caller, op.InterruptExecution(*named))
    # A command that is queued ends only at its turn.
    running = record and record.status == "running"
    wait_s = service.settings.interrupt_grace_s + 10 if running else 0
    return await service.call(caller, op.ReadCommand(*named, CommandQuery(wait_s=wait_s)))


@anywhere.of(op.ListCommands)
async def list_commands(
    service: "BaseService", caller: Caller, asked: op.ListCommands
) -> RunningCommands:
    try:
        processes = await service.call(caller, op.ListProcesses(asked.session_id))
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
        for record in await service.db.read(executions.unfinished, asked.session_id)
        if record.command is not None
    ]
    return RunningCommands(commands=found)


def _foreground(
    db: Connection, caller: Caller, session_id: str, command_id: str
) -> ExecutionRecord | None:
    """Returns the execution, if the id is that of a foreground command of this session."""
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
    """Returns a process and its output in the form of a foreground command's execution."""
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
