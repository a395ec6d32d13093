"""The tools that show a session's history and go back in it."""

import asyncio

from pydantic import BaseModel, Field

from kernelgate.feedback.text import clip, plain, shorten
from kernelgate.gateway.model import paging
from kernelgate.gateway.model.context import ToolContext
from kernelgate.gateway.model.tool import ModelTools, SessionArguments, ToolReply
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import Status, Version, VersionKind, VersionQuery
from kernelgate.schemas.sessions import RollbackRequest, Session

tools = ModelTools()

_HISTORY_PAGE = 50
_CODE_CHARS = 400
_WHOLE_CODE_CHARS = 12_000
_REPLAYED = 500


class HistoryArguments(SessionArguments):
    """The arguments of `list_history`."""

    after: int = Field(0, ge=0, lt=2**31, description="List the versions after this one.")
    version: int | None = Field(None, ge=1, lt=2**31, description="Show just this one, in full.")


class RollbackArguments(SessionArguments):
    """The arguments of `rollback`."""

    version: int = Field(ge=0, lt=2**31, strict=True, description="0 is before the first cell.")
    before: bool = Field(False, description="Go to just before that version's cell ran.")
    replay: bool = Field(
        False,
        description="If the version is not restorable, run its cells again. Their side effects "
        "repeat, and values such as random numbers and times may differ.",
    )


class ListedVersion(BaseModel):
    """One version, with its code redacted and shortened."""

    version: int
    parent: int | None
    status: Status
    kind: VersionKind
    undone: bool = Field(False, exclude_if=lambda undone: not undone)
    restorable: bool
    no_checkpoint: str | None = Field(
        None, description="Why it is not restorable.", exclude_if=lambda why: why is None
    )
    execution_id: str
    code: str


class HistoryPage(ToolReply):
    """One page of a session's versions."""

    session_id: str
    current_version: int
    versions: list[ListedVersion]
    next: int | None = Field(description="Pass it as `after` for the next page.")


class SessionReply(ToolReply):
    """Says which session is in use, and at which version."""

    feedback: str
    session_id: str
    version: int


class RollbackReply(SessionReply):
    """Also names the versions that a replay ran again."""

    replayed: list[int] = Field(description="Versions that ran again. Values may differ.")
    differed: list[int] = Field(description="Those whose output or files did differ.")


@tools.add("GET", "/plugin/history", "reads")
async def list_history(context: ToolContext, arguments: HistoryArguments) -> HistoryPage:
    """List a session's cells, attempts and restarts, oldest first. Each is a version to roll back
    to; its `parent` is the version that it started from.
    """
    session_id = await context.session_id(arguments.session_id, arguments.language)
    session = await context.service.session(context.caller, session_id)
    history = context.service.history
    found: list[Version]
    if arguments.version:
        found, more = [await history.version(context.caller, session_id, arguments.version)], False
    else:
        query = VersionQuery(after=arguments.after, limit=_HISTORY_PAGE)
        page = await history.versions(context.caller, session_id, query)
        found, more = page.versions, page.next is not None

    undone_versions = {
        version.version
        for version in found
        if version.kind in ("cell", "command")
        and version.status != "ok"
        and (await history.version(context.caller, session_id, version.version)).execution.undone
    }

    def summarize(version: Version) -> ListedVersion:
        code = context.redactor.text(plain(version.code))
        # Whole code that is not ASCII gets less room, since it may be escaped.
        whole = _WHOLE_CODE_CHARS * len(code) // max(len(code.encode("unicode_escape")), 1)
        code = shorten(code, whole if arguments.version else _CODE_CHARS)
        why = version.no_checkpoint and context.redactor.text(version.no_checkpoint)
        undone = version.version in undone_versions
        return ListedVersion(
            **{**dict(version), "code": code, "no_checkpoint": why, "undone": undone}
        )

    cells = await asyncio.to_thread(paging.take_page, map(summarize, found))
    following = cells[-1].version if more or len(cells) < len(found) else None
    return HistoryPage(
        session_id=session_id, current_version=session.version, versions=cells, next=following
    )


@tools.add("POST", "/plugin/rollback", "runs")
async def rollback(context: ToolContext, arguments: RollbackArguments) -> RollbackReply:
    """Undo: return variables and files to how they were after a version. With `replay`, code may
    run again and values may differ. History is kept, and no iterations are given back.
    """
    session_id = await context.session_id(arguments.session_id, arguments.language)
    request = RollbackRequest(**arguments.model_dump(include={"version", "before", "replay"}))
    session = await context.call(op.Rollback(session_id, request))
    lines = [_describe_position(session, request), *session.warnings]
    if session.autosaved:
        lines.append(f"What had changed outside cells is kept as version {session.autosaved}.")
    return RollbackReply(
        feedback=state_feedback(context, session, lines),
        session_id=session.id,
        version=session.version,
        replayed=session.replayed[-_REPLAYED:],
        differed=session.differed[-_REPLAYED:],
    )


def _describe_position(session: Session, request: RollbackRequest) -> str:
    """Says where a rollback has put the session. Its warnings tell of any replay or loss."""
    place = f"{'just before' if request.before else 'at'} version {request.version}"
    if session.replayed:
        return f"The session is {place}, rebuilt by a replay and not restored exactly."
    if session.warnings:
        return f"The session is {place}."
    return f"Variables and files are back {'to ' if request.before else ''}{place}."


def state_feedback(context: ToolContext, session: Session, lines: list[str]) -> str:
    """Joins the lines into redacted, bounded feedback that ends with the iterations left."""
    budget = f"Iterations left: {session.budget.iterations_left}."
    text = context.redactor.text(plain(" ".join(lines)))
    return f"{clip(text, context.gateway.settings.feedback_chars - len(budget) - 1)} {budget}"
