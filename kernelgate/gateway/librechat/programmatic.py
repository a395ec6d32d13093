"""`/exec/programmatic`: a program that calls LibreChat's tools, as a command that waits for them.

What a later request needs is in the store, so any gateway can take it.
"""

import contextlib
import time
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from kernelgate.errors import Conflict, NeedsRestart, NotFound, SessionEnded, TooLarge
from kernelgate.gateway.base import refusing_invalid
from kernelgate.gateway.librechat import running, tool_scripts
from kernelgate.gateway.librechat import workspace as workspaces
from kernelgate.gateway.librechat.storage import digest, new_id
from kernelgate.gateway.librechat.workspace import ExecResult, ProgramOptions, ProgramWorkspace
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import CommandRequest
from kernelgate.schemas.executions import (
    Execution,
    Name,
    ToolResults,
)
from kernelgate.schemas.records import Record
from kernelgate.schemas.tools import MAX_RESULTS_BYTES, Tool, ToolCall, ToolResult

routes = Routes()

_PROGRAM = "librechat-program"
_REQUEST = "librechat-request"
"""Such a record names a request's execution. It is empty if the cancellation came first."""
_REQUEST_HEADER = "X-LibreChat-Code-Request-ID"
_CANCELLATION_KEPT_S = 300


class ToolDefinition(BaseModel):
    """A tool that the program may call. Only its name is used."""

    name: str


class ToolAnswer(BaseModel):
    """The result of one tool call."""

    call_id: str
    result: Any = None
    is_error: bool = False
    error_message: str | None = None


class RoundRequest(ProgramOptions):
    """One request of a program. The first has `code` and `tools`, and the others have results."""

    code: str | None = None
    lang: Literal["py", "python", "bash"] = "py"
    tools: list[ToolDefinition] = Field(default_factory=list)
    continuation_token: Name | None = None
    tool_results: list[ToolAnswer] = Field(default_factory=list, max_length=1000)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.code is None) == (self.continuation_token is None):
            raise ValueError("needs either `code` or `continuation_token`")
        return self


class CancelRequest(BaseModel):
    """Names the request whose program is to be stopped."""

    request_id: Name


class RoundResult(ExecResult):
    """The program's result, or the tool calls that it waits for and the token to answer with."""

    status: Literal["tool_call_required", "completed", "error"]  # type: ignore[assignment]
    continuation_token: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    error: str | None = None


class _ResumableProgram(running.StartedProgram):
    """A program as it is stored between requests, with the token that finds it."""

    token: str


@routes.add("POST", "/librechat/exec/programmatic", max_body_bytes=MAX_RESULTS_BYTES)
async def run_with_tools(context: RouteContext, body: RoundRequest) -> RoundResult:
    """Start a program, or give it results, and run it until it needs a tool or has ended."""
    if body.continuation_token:
        record = await context.service.records.get(
            _PROGRAM, digest(context.caller, body.continuation_token)
        )
        if record is None:
            return _failed("The program is no longer waiting for its tools.")
        program = _ResumableProgram.model_validate_json(record.value)
        return await _follow(context, program, await _answer(context, program, body.tool_results))
    workspace = await workspaces.choose(context, body)
    try:
        program, execution = await _start(context, workspace, body)
    except BaseException as error:
        await workspaces.close(context, workspace)
        if isinstance(error, (*running.FOR_THE_MODEL, NeedsRestart)):
            return _failed(f"The code was not run: {error}.")
        raise
    return await _follow(context, program, execution)


@routes.add("POST", "/librechat/exec/programmatic/cancel", status=204)
async def cancel(context: RouteContext, body: CancelRequest) -> None:
    """Stop the program of that request, which may not have started yet."""
    if noted := await _note_request(context, body.request_id, ""):
        await _interrupt(context, *noted.split())


async def _start(
    context: RouteContext, workspace: ProgramWorkspace, first: RoundRequest
) -> tuple[_ResumableProgram, Execution]:
    names = [*dict.fromkeys(tool.name for tool in first.tools)]
    script = tool_scripts.bash if first.lang == "bash" else tool_scripts.python
    timeout_s = workspaces.timeout_s(context, workspace, first)
    with refusing_invalid():
        request = CommandRequest(
            command=script(first.code or "", names),
            tools=[Tool(name=name) for name in names],
            timeout_s=timeout_s,
            wait_s=0,
        )
    started, execution = await running.start(context, workspace, first, request)
    program = _ResumableProgram(**dict(started), token=new_id())
    record = Record(
        kind=_PROGRAM,
        name=digest(context.caller, program.token),
        value=program.model_dump_json(),
        key_id=context.caller.key_id,
        session_id=workspace.session.id,
        expires_at=program.expires_at,
    )
    await context.service.records.put(record)
    return program, execution


async def _answer(
    context: RouteContext, program: _ResumableProgram, answers: list[ToolAnswer]
) -> Execution:
    """Passes the results to the program. One that is too large becomes its own call's error."""

    async def send(results: list[ToolResult]) -> Execution:
        with refusing_invalid():
            body = ToolResults(results=results, wait_s=0)
        return await context.call(op.AnswerTools(program.execution_id, body))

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
    return await context.service.execution(context.caller, program.execution_id, 0)


def _result(answer: ToolAnswer) -> ToolResult:
    with refusing_invalid():
        if answer.is_error:
            return ToolResult(id=answer.call_id, error=answer.error_message or "the tool failed")
        return ToolResult(id=answer.call_id, output=answer.result)


async def _follow(
    context: RouteContext, program: _ResumableProgram, execution: Execution
) -> RoundResult:
    """Waits until the program needs tools or has ended. At its end, the workspace is closed."""
    if request_id := context.headers.get(_REQUEST_HEADER):
        noted = f"{execution.session_id} {execution.id}"
        if not await _note_request(context, request_id, noted, program.expires_at):
            await _interrupt(context, execution.session_id, execution.id)
    execution = await running.wait(context, execution)
    if execution.tool_calls:
        return RoundResult(
            status="tool_call_required",
            session_id=program.token,
            continuation_token=program.token,
            tool_calls=execution.tool_calls,
        )
    try:
        result = await workspaces.build_result(
            context, program.workspace, program.before, execution
        )
    finally:
        await context.service.records.pop(_PROGRAM, digest(context.caller, program.token))
        await workspaces.close(context, program.workspace)
    # With the status `error`, LibreChat would drop the stdout and the files.
    return RoundResult(**{**dict(result), "status": "completed"})


async def _note_request(
    context: RouteContext, request_id: str, noted: str, expires_at: float | None = None
) -> str:
    """Stores the note unless the request or its cancellation has, and returns the first note."""
    record = Record(
        kind=_REQUEST,
        name=digest(context.caller, request_id),
        value=noted,
        key_id=context.caller.key_id,
        expires_at=expires_at or time.time() + _CANCELLATION_KEPT_S,
    )
    return (await context.service.records.put(record, replace=False)).value


async def _interrupt(context: RouteContext, session_id: str, execution_id: str) -> None:
    with contextlib.suppress(NotFound, SessionEnded):
        await context.call(op.InterruptExecution(session_id, execution_id))


def _failed(why: str) -> RoundResult:
    """Returns an error that is also in stderr, since LibreChat hides errors it does not know."""
    return RoundResult(status="error", session_id=new_id(), error=why, stderr=why)
