"""`/exec/programmatic`: a program that calls LibreChat's tools, as a command that waits for them.

What a later request needs is in the store, so any gateway can take it.
"""

import contextlib
import time
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from kernelgate.errors import Conflict, NeedsRestart, NotFound, SessionEnded, TooLarge
from kernelgate.gateway.base import refusing_invalid
from kernelgate.gateway.librechat import tool_scripts
from kernelgate.gateway.librechat import workspace as workspaces
from kernelgate.gateway.librechat.programs import FOR_THE_MODEL
from kernelgate.gateway.librechat.storage import digest, new_id
from kernelgate.gateway.librechat.workspace import Placement, Result, Workspace
from kernelgate.gateway.operations import Call, Operations
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import CommandRequest
from kernelgate.schemas.executions import (
    MAX_WAIT_S,
    Execution,
    Name,
    SessionChoice,
    ToolResults,
)
from kernelgate.schemas.limits import BudgetRequest
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import SessionChange
from kernelgate.schemas.tools import MAX_RESULTS_BYTES, Tool, ToolCall, ToolResult

operations = Operations()

_PROGRAM = "librechat-program"
_REQUEST = "librechat-request"
"""What a request is running, or nothing if it was cancelled first."""
_REQUEST_HEADER = "X-LibreChat-Code-Request-ID"
_SPARE_S = 60


class Definition(BaseModel):
    name: str


class Answer(BaseModel):
    call_id: str
    result: Any = None
    is_error: bool = False
    error_message: str | None = None


class Round(Placement):
    """The first has `code` and `tools`, and each later one the other two."""

    code: str | None = None
    lang: Literal["py", "python", "bash"] = "py"
    tools: list[Definition] = Field(default_factory=list)
    continuation_token: Name | None = None
    tool_results: list[Answer] = Field(default_factory=list, max_length=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.code is None) == (self.continuation_token is None):
            raise ValueError("needs either `code` or `continuation_token`")
        return self


class Cancel(BaseModel):
    request_id: Name


class Reply(Result):
    status: Literal["tool_call_required", "completed", "error"]  # type: ignore[assignment]
    continuation_token: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    error: str | None = None


class _Program(BaseModel):
    token: str
    workspace: Workspace
    before: dict[str, float]
    execution_id: str
    expires_at: float


@operations.route("POST", "/librechat/exec/programmatic", max_body_bytes=MAX_RESULTS_BYTES)
async def run_with_tools(call: Call, body: Round) -> Reply:
    """Start a program, or give it results, and run it until it needs a tool or has ended."""
    if body.continuation_token:
        record = await call.service.records.get(
            _PROGRAM, digest(call.caller, body.continuation_token)
        )
        if record is None:
            return _failed("The program is no longer waiting for its tools.")
        program = _Program.model_validate_json(record.value)
        return await _follow(call, program, await _answer(call, program, body.tool_results))
    workspace = await workspaces.choose(call, body)
    try:
        program, execution = await _start(call, workspace, body)
    except BaseException as error:
        await workspaces.close(call, workspace)
        if isinstance(error, (*FOR_THE_MODEL, NeedsRestart)):
            return _failed(f"The code was not run: {error}.")
        raise
    return await _follow(call, program, execution)


@operations.route("POST", "/librechat/exec/programmatic/cancel", status=204)
async def cancel(call: Call, body: Cancel) -> None:
    """Stop the program of that request, which may not have started yet."""
    if running := await _note_request(call, body.request_id, ""):
        await _interrupt(call, *running.split())


async def _start(call: Call, workspace: Workspace, first: Round) -> tuple[_Program, Execution]:
    settings, session = call.gateway.settings, workspace.session
    names = [*dict.fromkeys(tool.name for tool in first.tools)]
    script = tool_scripts.bash if first.lang == "bash" else tool_scripts.python
    timeout_s = workspaces.timeout_s(call, workspace, first)
    with refusing_invalid():
        request = CommandRequest(
            command=script(first.code or "", names),
            tools=[Tool(name=name) for name in names],
            timeout_s=timeout_s,
            wait_s=0,
        )
    await workspaces.attach(call, workspace, first)
    before = await workspaces.listing(call, workspace)
    most_s = timeout_s + settings.tools.total_wait_s + _SPARE_S
    if not workspace.runtime_status:
        # If LibreChat gives the program up, no request comes to end its session.
        age_s = time.time() - session.created_at.timestamp()
        budget = BudgetRequest(lifetime_s=min(age_s + most_s, session.budget.lifetime_s))
        await call.service.call(
            call.caller, op.ChangeSession(session.id, SessionChange(budget=budget))
        )
    where = SessionChoice(session_id=session.id)
    execution = await call.service.call(call.caller, op.RunCommand(where, request))
    program = _Program(
        token=new_id(),
        workspace=workspace,
        before=before,
        execution_id=execution.id,
        expires_at=time.time() + most_s,
    )
    record = Record(
        kind=_PROGRAM,
        name=digest(call.caller, program.token),
        value=program.model_dump_json(),
        key_id=call.caller.key_id,
        session_id=session.id,
        expires_at=program.expires_at,
    )
    await call.service.records.put(record)
    return program, execution


async def _answer(call: Call, program: _Program, answers: list[Answer]) -> Execution:
    """An output that cannot be taken becomes an error in the program, and spoils no other."""

    async def send(results: list[ToolResult]) -> Execution:
        with refusing_invalid():
            body = ToolResults(results=results, wait_s=0)
        return await call.service.call(call.caller, op.AnswerTools(program.execution_id, body))

    try:
        try:
            return await send([*map(_result, answers)])
        except TooLarge:
            for answer in answers:
                try:
                    await send([_result(answer)])
                except TooLarge as refusal:
                    await send([ToolResult(id=answer.call_id, error=str(refusal))])
    except Conflict:
        pass  # It was stopped meanwhile, and the reply will say why.
    return await call.service.execution(call.caller, program.execution_id, 0)


def _result(answer: Answer) -> ToolResult:
    with refusing_invalid():
        if answer.is_error:
            return ToolResult(id=answer.call_id, error=answer.error_message or "the tool failed")
        return ToolResult(id=answer.call_id, output=answer.result)


async def _follow(call: Call, program: _Program, execution: Execution) -> Reply:
    service, workspace = call.service, program.workspace
    if request_id := call.headers.get(_REQUEST_HEADER):
        running = f"{execution.session_id} {execution.id}"
        if not await _note_request(call, request_id, running, program.expires_at):
            await _interrupt(call, execution.session_id, execution.id)
    while execution.status in ("queued", "running"):
        execution = await service.execution(call.caller, execution.id, MAX_WAIT_S)
    if execution.tool_calls:
        return Reply(
            status="tool_call_required",
            session_id=program.token,
            continuation_token=program.token,
            tool_calls=execution.tool_calls,
        )
    try:
        result = await workspaces.conclude(call, workspace, program.before, execution)
    finally:
        await service.records.take(_PROGRAM, digest(call.caller, program.token))
        await workspaces.close(call, workspace)
    # Of an `error`, LibreChat would drop the stdout and the files.
    return Reply(**{**dict(result), "status": "completed"})


async def _note_request(
    call: Call, request_id: str, running: str, expires_at: float | None = None
) -> str:
    """Gives what the request or its cancellation noted, whichever came first."""
    record = Record(
        kind=_REQUEST,
        name=digest(call.caller, request_id),
        value=running,
        key_id=call.caller.key_id,
        expires_at=expires_at or time.time() + 5 * _SPARE_S,
    )
    return (await call.service.records.put(record, replace=False)).value


async def _interrupt(call: Call, session_id: str, execution_id: str) -> None:
    with contextlib.suppress(NotFound, SessionEnded):
        await call.service.call(call.caller, op.InterruptExecution(session_id, execution_id))


def _failed(why: str) -> Reply:
    """LibreChat shows a model the stderr, but only those errors that it knows."""
    return Reply(status="error", session_id=new_id(), error=why, stderr=why)
