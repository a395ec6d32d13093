"""Cells, tries, Jupyter messages and runs: checking, queueing, answering and stopping them."""

import json
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from kernelgate.accounts.budgets import ended
from kernelgate.errors import Conflict, NotFound, Refusal
from kernelgate.executions.state import INTERRUPTED
from kernelgate.executions.tool_client import check_results
from kernelgate.kernels import wire
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import (
    CellOptions,
    CellRequest,
    Execution,
    SessionChoice,
    ToolResults,
)
from kernelgate.schemas.runs import Run
from kernelgate.schemas.sessions import Caller, Session
from kernelgate.schemas.tries import Try
from kernelgate.service.handlers import Handlers
from kernelgate.sessions import passed_env
from kernelgate.sessions.admission import NewExecution, toolset_of
from kernelgate.store import executions, tool_calls

if TYPE_CHECKING:
    from kernelgate.service.base import BaseService
    from kernelgate.service.local import LocalService

anywhere, on_worker = Handlers(), Handlers()

# A kernel would also run code that came on the control channel, outside any cell's limits.
_SENT_AT_ONCE = {
    "control": ("kernel_info_request", "usage_request"),
    "stdin": ("input_reply",),
}


@anywhere.of(op.RunCell)
async def run_cell(service: "BaseService", caller: Caller, cell: op.RunCell) -> Execution:
    request = cell.request
    await service.screen(caller, code=request.code)
    new = NewExecution(
        where=request,
        kind="atomic" if request.atomic else "cell",
        code=request.code,
        timeout_s=request.timeout_s,
        idempotency_key=request.idempotency_key,
        resendable=cell.resendable,
        tools=toolset_of(request.tools, request.tool_timeout_s, service.settings),
        options=CellOptions(snippet=request.snippet, checkpoint=request.checkpoint),
    )
    return await service.run_execution(caller, new, request.wait_s)


@anywhere.of(op.TryCandidates)
async def try_candidates(service: "BaseService", caller: Caller, trial: op.TryCandidates) -> Try:
    request = trial.request
    for candidate in request.candidates:
        await service.screen(caller, candidates=candidate)
    await service.screen(caller, check=request.check or "")
    new = NewExecution(
        where=trial.where,
        kind="try",
        code=json.dumps(request.model_dump(include={"candidates", "check", "version", "keep"})),
        timeout_s=request.timeout_s,
        idempotency_key=request.idempotency_key,
        resendable=trial.resendable,
        hidden=True,
        options=CellOptions(snippet=request.snippet),
    )
    result = await service.run_execution(caller, new, request.wait_s)
    assert isinstance(result, Try)
    return result


@anywhere.of(op.QueueMessage)
async def queue_message(
    service: "BaseService", caller: Caller, queued: op.QueueMessage
) -> Execution:
    message, options = queued.message, queued.options or CellRequest(code="")
    content, is_cell = message.content, message.type == "execute_request"
    shown = is_cell and not content.get("silent") and content.get("store_history", True)
    code = content.get("code") if is_cell else f"<{message.type[:100]}>"
    if message.channel != "shell" or not isinstance(code, str):
        raise Refusal("only a shell message can be queued, and a cell needs its `code`")
    wire.check_size(message)
    await service.screen(caller, code=code)
    new = NewExecution(
        where=SessionChoice.model_construct(session_id=queued.session_id),
        kind="atomic" if options.atomic and shown else "cell",
        code=code,
        timeout_s=options.timeout_s,
        idempotency_key=options.idempotency_key,
        hidden=not shown,
        iteration="always" if shown else "never" if message.only_asks else "if_capped",
        tools=toolset_of(options.tools, options.tool_timeout_s, service.settings),
        env=await service.seal_env(caller, passed_env.take_from(message)),
        options=CellOptions(snippet=options.snippet, checkpoint=options.checkpoint),
        message=message,
    )
    # A refusal at its turn reaches this client as events.
    return (await service.enqueue(caller, new, 0))[0]


@anywhere.of(op.StartRun)
async def start_run(service: "BaseService", caller: Caller, start: op.StartRun) -> Run:
    return await service.runs.start(caller, start.request)


@anywhere.of(op.AnswerTools)
async def answer_tools(service: "BaseService", caller: Caller, answer: op.AnswerTools) -> Execution:
    record = await service.db.read(executions.get, answer.execution_id, caller)
    if answer.session_id not in (None, record.session_id):
        raise NotFound(f"the session has no execution {record.id!r}")
    if record.tools is None:
        raise Conflict("that execution was given no tools")
    if record.status != "running":
        return await _repeat_results(service, caller, record.id, answer.results)
    return await service.call(
        caller, op.DeliverToolResults(record.session_id, record.id, answer.results)
    )


@on_worker.of(op.DeliverToolResults)
async def deliver_tool_results(
    service: "LocalService", caller: Caller, answer: op.DeliverToolResults
) -> Execution:
    work = service.registry.executions.get(answer.execution_id)
    if not (work and work.tools):
        return await _repeat_results(service, caller, answer.execution_id, answer.results)
    await work.tools.answer(answer.results.results)
    return await service.wait_for(work, answer.results.wait_s)


async def _repeat_results(
    service: "BaseService", caller: Caller, execution_id: str, results: ToolResults
) -> Execution:
    """Answers for a cell that is not running, which accepts only results that it already has."""

    def check(db: Connection) -> None:
        made = tool_calls.of_execution(db, execution_id)
        check_results(results.results, {call.id for call in made.calls}, {*made.answered})

    await service.db.read(check)
    return await service.execution(caller, execution_id, 0)


@anywhere.of(op.MarkDelivered)
async def mark_delivered(service: "BaseService", caller: Caller, mark: op.MarkDelivered) -> None:
    await service.db.read(executions.get, mark.execution_id, caller)
    await service.db.write(executions.mark_delivered, mark.execution_id)


@on_worker.of(op.SendMessage)
async def send_message(service: "LocalService", caller: Caller, send: op.SendMessage) -> None:
    message = send.message
    if message.type not in _SENT_AT_ONCE.get(message.channel, ()):
        raise Refusal(f"a {message.type[:100]} is not taken on the {message.channel} channel")
    wire.check_size(message)
    await (await service.open_session(caller, send.session_id)).send(message)


@on_worker.of(op.Interrupt)
async def interrupt(service: "LocalService", caller: Caller, stop: op.Interrupt) -> Session:
    record, budget = await service.load(caller, stop.session_id)
    if record.end_reason:
        raise ended(record.id, record.end_reason)
    await service.registry.get(record, budget).interrupt(service.settings.interrupt_grace_s + 10)
    return await service.session(caller, record.id)


@on_worker.of(op.InterruptExecution)
async def interrupt_execution(
    service: "LocalService", caller: Caller, stop: op.InterruptExecution
) -> None:
    session = await service.open_session(caller, stop.session_id)
    if (work := service.registry.executions.get(stop.execution_id)) and work in session.queue:
        work.stop(INTERRUPTED)
