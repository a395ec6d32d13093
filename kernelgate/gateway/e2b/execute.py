"""`run_code`: a cell, whose events are sent on as lines of JSON."""

import asyncio
import contextlib

from pydantic import BaseModel

from kernelgate.errors import Refusal, StorageError
from kernelgate.gateway.e2b import contexts
from kernelgate.gateway.e2b.handler import E2bHandler
from kernelgate.gateway.e2b.output import OutputTranslator
from kernelgate.gateway.streaming import CHECK_S, ignore_failure
from kernelgate.schemas import environment
from kernelgate.schemas import operations as op
from kernelgate.schemas.commands import Env
from kernelgate.schemas.executions import Name
from kernelgate.schemas.messages import Message

_KEEP_ALIVE = {"type": "keepalive"}


class RunCodeBody(BaseModel):
    """The code of a cell, and the context or language to run it in."""

    code: str
    context_id: Name | None = None
    language: Name | None = None
    env_vars: Env | None = None


async def execute(handler: E2bHandler) -> None:
    """Runs a cell and streams its output.

    The SDKs have no interrupt and only hang up. So on this API alone, a hang-up stops the cell.
    """
    body = handler.body(RunCodeBody)
    environment.check(body.env_vars or {}, {})
    context = await contexts.choose(handler, body.context_id, body.language)
    request = Message.execute_request(body.code)
    request.metadata["kernelgate_e2b_formats"] = True
    if body.env_vars:
        request.metadata["kernelgate_env"] = body.env_vars
    after = (await handler.service.session(handler.caller, context.session_id)).last_seq
    await handler.check()
    cell = await handler.call(op.QueueMessage(context.session_id, request))
    translator = OutputTranslator(request.id)
    following = asyncio.create_task(
        _follow(handler, context.session_id, cell.id, after, translator)
    )
    hanging_up = asyncio.create_task(handler.hung_up.wait())
    try:
        while not following.done():
            await handler.keep_alive(_KEEP_ALIVE)
            await asyncio.wait(
                (following, hanging_up), timeout=CHECK_S, return_when="FIRST_COMPLETED"
            )
        following.result()
    finally:
        hanging_up.cancel()
        following.cancel()
        following.add_done_callback(ignore_failure)
        if not translator.done:
            with contextlib.suppress(Refusal, StorageError):
                await handler.call(op.InterruptExecution(context.session_id, cell.id))


async def _follow(
    handler: E2bHandler, session_id: str, cell_id: str, after: int, translator: OutputTranslator
) -> None:
    """Sends the cell's events after that number, until the cell has ended."""
    async with contextlib.aclosing(
        handler.service.events(handler.caller, session_id, after)
    ) as events:
        async for event in events:
            for line in (
                translator.translate(event.message) if event.execution_id == cell_id else ()
            ):
                await handler.send_message(line)
            if translator.done:
                # A cell that a kill has stopped must not pass for one that merely failed.
                if translator.stopped:
                    await handler.require_running()
                return
    raise Refusal("the session ended before the cell did")
