"""`run_code`: a cell, whose events are sent on as lines of JSON."""

import asyncio
import contextlib

from pydantic import BaseModel

from kernelgate.errors import Refusal, StorageError
from kernelgate.gateway.e2b import contexts
from kernelgate.gateway.e2b.handler import CHECK_S, Call
from kernelgate.gateway.e2b.output import Lines
from kernelgate.schemas import environment
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import Env
from kernelgate.schemas.executions import Name
from kernelgate.schemas.messages import Message

_KEEP_ALIVE = {"type": "keepalive"}


class Code(BaseModel):
    code: str
    context_id: Name | None = None
    language: Name | None = None
    env_vars: Env | None = None


async def execute(call: Call) -> None:
    """The SDKs have no interrupt. They hang up, and so that stops the cell, on this API alone."""
    body, service, caller = await call.body(Code), call.service, call.caller
    environment.check(body.env_vars or {}, {})
    context = await contexts.choose(call, body.context_id, body.language)
    request = Message.execute_request(body.code)
    request.metadata["kernelgate_e2b_formats"] = True
    if body.env_vars:
        request.metadata["kernelgate_env"] = body.env_vars
    after = (await service.session(caller, context.session_id)).last_seq
    await call.check()
    cell = await service.call(caller, op.QueueMessage(context.session_id, request))
    lines = Lines(request.id)
    following = asyncio.create_task(_follow(call, context.session_id, cell.id, after, lines))
    hanging_up = asyncio.create_task(call.hung_up.wait())
    try:
        while not following.done():
            await call.keep_alive(_KEEP_ALIVE)
            await asyncio.wait(
                (following, hanging_up), timeout=CHECK_S, return_when="FIRST_COMPLETED"
            )
        following.result()
    finally:
        hanging_up.cancel()
        following.cancel()
        following.add_done_callback(lambda task: task.cancelled() or task.exception())
        if not lines.done:
            with contextlib.suppress(Refusal, StorageError):
                await service.call(caller, op.InterruptExecution(context.session_id, cell.id))


async def _follow(call: Call, session_id: str, cell_id: str, after: int, lines: Lines) -> None:
    async with contextlib.aclosing(call.service.events(call.caller, session_id, after)) as events:
        async for event in events:
            for line in lines.of(event.message) if event.execution_id == cell_id else ():
                await call.send_message(line)
            if lines.done:
                # A cell that a kill has stopped must not pass for one that merely failed.
                if lines.stopped:
                    await call.require_running()
                return
    raise Refusal("the session ended before the cell did")
