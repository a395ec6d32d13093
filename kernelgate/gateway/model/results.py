"""A cell or a try as a model gets it: redacted, bounded, and with signed links."""

import asyncio
import re
from functools import partial
from itertools import takewhile

from pydantic import BaseModel, Field

from kernelgate.feedback.parts import LINKED_OF_MANY, LISTED, unlisted_warning
from kernelgate.feedback.render import render
from kernelgate.gateway.model import paging
from kernelgate.gateway.model.context import ToolContext
from kernelgate.gateway.model.tool import LinkedFile, ToolReply
from kernelgate.schemas.executions import Artifact, Execution, Status
from kernelgate.schemas.tries import Try, TryAttempt

_DISPLAYED = re.compile(r"(?:image|chart|display)-\d\d?\.\w+")


class AttemptSummary(BaseModel):
    """How one attempt of a try ended."""

    passed: bool
    status: Status
    version: int | None
    execution_id: str
    check_execution_id: str | None


class ExecutionReply(ToolReply):
    """The fields of every reply about an execution."""

    links_files = True

    status: Status
    feedback: str
    session_id: str
    execution_id: str
    version: int | None
    artifacts: list[Artifact]


class CellReply(ExecutionReply):
    """The reply about a cell."""

    undone: bool = False


class TryReply(ExecutionReply):
    """The reply about a try."""

    attempts: list[AttemptSummary] = Field(default_factory=list)
    kept: int | None = Field(None, description="An index into `attempts`.")


class AnyReply(CellReply, TryReply):
    """The reply about an execution that may be a cell or a try."""


async def reply_for(
    context: ToolContext, execution: Execution, *, atomic: bool = False
) -> AnyReply:
    """Builds the reply. It has `attempts` for a try, and `undone` if that or `atomic` is true."""
    gateway = context.gateway
    execution = _without_unlisted_warning(execution)
    safe = await asyncio.to_thread(
        context.redactor.execution, execution, gateway.settings.feedback_chars, has_tools=True
    )
    holder = _holder_of_files(safe)
    made = context.sign(holder).artifacts if holder else []
    artifacts = paging.take_page(_first_of_many(made))
    feedback, limit = safe.feedback, gateway.settings.feedback_chars
    links = _image_links(artifacts, limit // 3) if context.mcp else ""
    if added := len(links + context.new_session_notice(safe.session_id)):
        feedback = await asyncio.to_thread(render, safe, limit - added, has_tools=True) + links
    if len(artifacts) < len(made):
        feedback += f"\nOnly {len(artifacts)} files are linked here. read_file links any other."
    result = AnyReply(
        status=safe.stored_status,
        feedback=feedback,
        session_id=safe.session_id,
        execution_id=safe.id,
        version=safe.version,
        artifacts=artifacts,
    )
    if isinstance(safe, Try):
        result.attempts, result.kept = [*map(_summarize, safe.attempts)], safe.kept
    elif safe.undone or atomic:
        result.undone = safe.undone
    if holder:
        open_file = partial(context.service.history.artifact, context.caller, holder.id)
        result.linked.extend(LinkedFile(a, partial(open_file, n)) for n, a in enumerate(artifacts))
    return result


def _first_of_many(artifacts: list[Artifact]) -> list[Artifact]:
    """Shortens a long list of files. Displays all stay, since `read_file` cannot reach them."""
    displayed = sum(1 for _ in takewhile(lambda a: _DISPLAYED.fullmatch(a.name), artifacts))
    return (
        artifacts[: displayed + LINKED_OF_MANY]
        if len(artifacts) - displayed > LISTED
        else artifacts
    )


def _without_unlisted_warning(execution: Execution) -> Execution:
    """Removes the warning that counts the links of `/v1`, since a model gets fewer."""
    changes: dict[str, object] = {
        "warnings": [w for w in execution.warnings if w != unlisted_warning(execution)]
    }
    if isinstance(execution, Try):
        changes["attempts"] = [*map(_without_unlisted_warning, execution.attempts)]
    return execution.model_copy(update=changes)


def _image_links(artifacts: list[Artifact], room: int) -> str:
    """Returns Markdown links to the images, since some MCP hosts drop a result's image blocks."""
    links = ""
    for artifact in artifacts:
        name = re.sub(r"[^\w .-]", "_", artifact.name[-60:])
        line = f"\n![{name}]({artifact.url})"
        if artifact.mime_type.startswith("image/") and len(links + line) <= room:
            links += line
    return links


def _holder_of_files(execution: Execution) -> Execution | None:
    """Returns the execution whose files are linked. What was undone or not kept has none."""
    if isinstance(execution, Try):
        return None if execution.kept is None else execution.attempts[execution.kept]
    return None if execution.undone else execution


def _summarize(attempt: TryAttempt) -> AttemptSummary:
    return AttemptSummary(
        passed=attempt.passed,
        status=attempt.stored_status,
        version=attempt.version,
        execution_id=attempt.id,
        check_execution_id=attempt.check and attempt.check.id,
    )
