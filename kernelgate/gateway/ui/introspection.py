"""What only the page asks: a session's name, and a kernel's completions, help and variables."""

import asyncio
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgate.gateway.operations import Call, Operations
from kernelgate.gateway.ui import ipynb
from kernelgate.schemas.executions import MAX_CODE_BYTES, VersionQuery
from kernelgate.schemas.limits import Strict
from kernelgate.service.questions import ask_kernel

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
    content = {"code": body.code, "cursor_pos": body.cursor_pos, "detail_level": 0}
    reply, execution = await ask_kernel(call.service, call.caller, id, body.type, content)
    return Answer(content=reply, memory_mb=execution.peak_memory_mb)
