"""Asks a session's kernel something that runs no code, such as its variables."""

import asyncio
import contextlib
import uuid
from typing import Any

from kernelgate.errors import Conflict
from kernelgate.schemas.executions import CellRequest, Execution
from kernelgate.schemas.messages import Message
from kernelgate.schemas.operations import QueueMessage
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service

_ANSWER_S = 30
_REPLY_DEADLINE_S = 40


async def ask_kernel(
    service: Service, caller: Caller, session_id: str, kind: str, content: dict[str, Any]
) -> tuple[dict[str, Any], Execution]:
    """Sends a `{kind}_request`, and returns the reply's content and the hidden execution.

    It makes no version and takes no iteration.
    """
    session, reply = await service.session(caller, session_id), {}
    request = Message.make("shell", f"{kind}_request", content)
    # Replies to the server's own messages do not become events.
    request.header["session"] = str(uuid.uuid4())
    options = CellRequest(code="", timeout_s=min(_ANSWER_S, session.limits.timeout_s))
    execution = await service.call(caller, QueueMessage(session_id, request, options))
    try:
        async with (
            asyncio.timeout(_REPLY_DEADLINE_S),
            contextlib.aclosing(service.events(caller, session_id, session.last_seq)) as events,
        ):
            async for event in events:
                if event.execution_id == execution.id and event.message.channel == "shell":
                    reply = event.message.content
                    break
    except TimeoutError:
        raise Conflict("the kernel is busy") from None
    return reply, await service.execution(caller, execution.id, _ANSWER_S)
