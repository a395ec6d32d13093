"""What only the page asks: a session's name, and a kernel's completions, help and variables."""

import asyncio
import contextlib
import uuid
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgate.errors import Conflict
from kernelgate.gateway.operations import Call, Operations
from kernelgate.gateway.ui import ipynb
from kernelgate.schemas.executions import MAX_CODE_BYTES, CellRequest, VersionQuery
from kernelgate.schemas.limits import Strict
from kernelgate.schemas.messages import Message

_ANSWER_S = 30
_REPLY_DEADLINE_S = 40

operations = Operations()
route = operations.route


class Summary(BaseModel):
    revision: int
    name: str
    first_line: str


class Question(Strict):
    type: Literal["complete", "inspect", "kernelgate_variables"]
    code: str = Field("", max_length=MAX_CODE_BYTES)
    cursor_pos: int = Field(0, ge=0, le=MAX_CODE_BYTES)


class Answer(BaseModel):
    content: dict[str, Any]
    memory_mb: float


@route("GET", "/ui/sessions/{id}/summary")
async def summary(call: Call, id: str) -> Summary:
    """Enough to list it, and to tell whether its document has changed."""
    history = call.service.history
    document = await history.document(call.caller, id)
    notes = await asyncio.to_thread(ipynb.notes, document.notebook) if document else {}
    first = (await history.versions(call.caller, id, VersionQuery(limit=1, wait=False))).versions
    return Summary(
        revision=document.revision if document else 0,
        name=str(notes.get("name") or "")[:256].encode(errors="replace").decode(),
        first_line=first[0].code.strip().partition("\n")[0][:100] if first else "",
    )


@route("POST", "/ui/sessions/{id}/question")
async def question(call: Call, id: str, body: Question) -> Answer:
    """The kernel's reply. It makes no version and takes no iteration."""
    service, caller, reply = call.service, call.caller, {}
    session = await service.session(caller, id)
    content = {"code": body.code, "cursor_pos": body.cursor_pos, "detail_level": 0}
    request = Message.make("shell", f"{body.type}_request", content)
    # Replies to the server's own messages do not become events.
    request.header["session"] = str(uuid.uuid4())
    timeout_s = min(_ANSWER_S, session.limits.timeout_s)
    execution = await service.submit(caller, id, request, CellRequest(code="", timeout_s=timeout_s))
    try:
        async with (
            asyncio.timeout(_REPLY_DEADLINE_S),
            contextlib.aclosing(service.events(caller, id, session.last_seq)) as events,
        ):
            async for event in events:
                if event.execution_id == execution.id and event.message.channel == "shell":
                    reply = event.message.content
                    break
    except TimeoutError:
        raise Conflict("the kernel is busy") from None
    execution = await service.execution(caller, execution.id, _ANSWER_S)
    return Answer(content=reply, memory_mb=execution.peak_memory_mb)
