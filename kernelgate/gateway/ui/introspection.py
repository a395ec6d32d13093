"""What only the page asks: a session's name, and a kernel's completions, help and variables."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgate.gateway.operations import Call, Operations
from kernelgate.gateway.ui import summaries
from kernelgate.schemas.executions import MAX_CODE_BYTES
from kernelgate.schemas.limits import Strict
from kernelgate.service.questions import ask_kernel

operations = Operations()
route = operations.route


class Question(Strict):
    type: Literal["complete", "inspect", "kernelgate_variables"]
    code: str = Field("", max_length=MAX_CODE_BYTES)
    cursor_pos: int = Field(0, ge=0, le=MAX_CODE_BYTES)


class Answer(BaseModel):
    content: dict[str, Any]
    memory_mb: float


class LiveFiles(BaseModel):
    sizes: dict[str, int] | None = Field(description="By path. Null if the sandbox cannot say.")


@route("GET", "/ui/sessions/{id}/files")
async def live_files(call: Call, id: str) -> LiveFiles:
    """The files that the sandbox has now. What a cell writes is stored only when it ends."""
    session = await call.service.session(call.caller, id)
    return LiveFiles(sizes=None if session.state == "busy" else {})


@route("GET", "/ui/sessions/{id}/summary")
async def summary(call: Call, id: str) -> summaries.Summary:
    """Enough to list it, and to tell whether its document has changed."""
    return await summaries.read(call, id)


@route("POST", "/ui/sessions/{id}/question")
async def question(call: Call, id: str, body: Question) -> Answer:
    """The kernel's reply. It makes no version and takes no iteration."""
    content = {"code": body.code, "cursor_pos": body.cursor_pos, "detail_level": 0}
    reply, execution = await ask_kernel(call.service, call.caller, id, body.type, content)
    return Answer(content=reply, memory_mb=execution.peak_memory_mb)
