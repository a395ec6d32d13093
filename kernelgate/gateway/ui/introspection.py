"""What only the page asks: a session's name and live files, and questions to its kernel."""

import stat
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgate.errors import NeedsRestart
from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.gateway.ui import summaries
from kernelgate.guest.spawning import WORK_DIR
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import MAX_CODE_BYTES
from kernelgate.schemas.files import MAX_PATH_BYTES
from kernelgate.schemas.filesystem import FileCall
from kernelgate.schemas.limits import Strict
from kernelgate.service.questions import ask_kernel

routes = Routes()


class Question(Strict):
    """A request to the kernel for completions, help or its variables."""

    type: Literal["complete", "inspect", "kernelgate_variables"]
    code: str = Field("", max_length=MAX_CODE_BYTES)
    cursor_pos: int = Field(0, ge=0, le=MAX_CODE_BYTES)


class Answer(BaseModel):
    """The content of the kernel's reply, and the memory that the sandbox uses."""

    content: dict[str, Any]
    memory_mb: float


class LiveFiles(BaseModel):
    """The sizes of the files that a sandbox has now."""

    sizes: dict[str, int] | None = Field(description="By path. Null if the sandbox cannot say.")


@routes.add("GET", "/ui/sessions/{id}/files")
async def live_files(context: RouteContext, id: str) -> LiveFiles:
    """List the files that the sandbox has now. What a cell writes is stored only when it ends."""
    listing = FileCall(action="list", path=WORK_DIR, depth=MAX_PATH_BYTES, wake=False)
    try:
        reply = await context.call(op.AccessLiveFiles(id, listing))
    except NeedsRestart:
        return LiveFiles(sizes=None)
    if reply and reply.errno:
        return LiveFiles(sizes=None)
    entries = reply.entries if reply else []
    files = (each for each in entries if stat.S_ISREG(each.mode) and each.target is None)
    return LiveFiles(sizes={each.path.removeprefix(f"{WORK_DIR}/"): each.size for each in files})


@routes.add("GET", "/ui/sessions/{id}/summary")
async def summary(context: RouteContext, id: str) -> summaries.Summary:
    """Get enough to list the session, and to tell whether its document has changed."""
    return await summaries.read(context, id)


@routes.add("POST", "/ui/sessions/{id}/question")
async def question(context: RouteContext, id: str, body: Question) -> Answer:
    """Ask the kernel a question. That makes no version and takes no iteration."""
    content = {"code": body.code, "cursor_pos": body.cursor_pos, "detail_level": 0}
    reply, execution = await ask_kernel(context.service, context.caller, id, body.type, content)
    return Answer(content=reply, memory_mb=execution.peak_memory_mb)
