"""The tools that run code and manage sessions."""

import asyncio
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from kernelgate.feedback.text import plain, shorten
from kernelgate.gateway.model import paging
from kernelgate.gateway.model.context import ToolContext
from kernelgate.gateway.model.paging import Offset, TextPage
from kernelgate.gateway.model.tool import (
    Arguments,
    InSession,
    Language,
    Linked,
    Reply,
    SessionId,
    Tools,
)
from kernelgate.gateway.model.transcripts import Transcripts
from kernelgate.gateway.packages import Packages, install_cell
from kernelgate.schemas.executions import (
    Artifact,
    ExecuteRequest,
    Execution,
    Name,
    Status,
    Version,
    VersionQuery,
)
from kernelgate.schemas.sessions import RollbackRequest, Session, SessionRequest

tools = Tools()

_HISTORY_PAGE = 50
_CODE_CHARS = 400
_WHOLE_CODE_CHARS = 12_000

ExecutionId = Annotated[Name, Field(description="From an earlier reply.")]


class Code(Arguments):
    code: str = Field(description="The cell. Its last expression is its result.")
    language: Language = None
    session_id: SessionId = None


class Install(Arguments):
    packages: Packages
    language: Name | None = Field(None, description="python or javascript.")
    session_id: SessionId = None


class Poll(Arguments):
    execution_id: ExecutionId


class OutputQuery(Poll):
    offset: Offset = 0


class HistoryQuery(InSession):
    after: int = Field(0, ge=0, lt=2**31, description="List the versions after this one.")
    version: int | None = Field(None, ge=1, lt=2**31, description="Show just this one, in full.")


class Rollback(InSession):
    version: int = Field(ge=0, lt=2**31, strict=True, description="0 is before the first cell.")
    replay: bool = Field(False, description="Run cells again if the version is not restorable.")


class NewSession(Arguments):
    language: Language = None


class Result(Reply):
    links_files = True

    status: Status
    feedback: str
    session_id: str
    execution_id: str
    version: int | None
    artifacts: list[Artifact]


class Output(TextPage):
    status: Status


class Cell(BaseModel):
    version: int
    parent: int | None
    status: Status
    restorable: bool
    execution_id: str
    code: str


class History(Reply):
    session_id: str
    current_version: int
    versions: list[Cell]
    next: int | None = Field(description="Pass it as `after` for the next page.")


class State(Reply):
    feedback: str
    session_id: str
    version: int


@tools.add("POST", "/plugin/execute", "writes")
async def execute_code(context: ToolContext, arguments: Code) -> Result:
    """Run code in a sandboxed Jupyter kernel. Variables and files (in /mnt/data) last
    between calls if you pass the reply's session_id. Plots and changed files come back as links.
    """
    request = ExecuteRequest(
        **dict(arguments),
        conversation_id=context.conversation_id,
        wait_s=context.gateway.settings.model_routes.wait_s,
    )
    execution = await context.service.execute(
        context.caller, request, resendable=context.resendable
    )
    return await _result(context, execution)


@tools.add("POST", "/plugin/packages", "fetches")
async def install_packages(context: ToolContext, arguments: Install) -> Result:
    """Install pip or npm packages, if this server allows it."""
    if arguments.session_id:
        language = (await context.service.session(context.caller, arguments.session_id)).language
    else:
        language = await context.language(arguments.language or "python")
    request = ExecuteRequest(
        **arguments.model_dump(exclude={"packages"}),
        code=await install_cell(context.gateway, language, arguments.packages),
        checkpoint=True,
        conversation_id=context.conversation_id,
        wait_s=context.gateway.settings.model_routes.wait_s,
    )
    execution = await context.service.execute(
        context.caller, request, resendable=context.resendable
    )
    return await _result(context, execution)


@tools.add("GET", "/plugin/executions/{execution_id}", "reads")
async def poll_execution(context: ToolContext, arguments: Poll) -> Result:
    """Wait for a queued or running cell, instead of sending its code again.
    For a finished one, get its reply with fresh links.
    """
    wait_s = context.gateway.settings.model_routes.wait_s
    execution = await context.service.execution(context.caller, arguments.execution_id, wait_s)
    return await _result(context, execution)


@tools.add("GET", "/plugin/executions/{execution_id}/output", "reads")
async def read_output(context: ToolContext, arguments: OutputQuery) -> Output:
    """Page through a cell's whole output and traceback, when its feedback was cut."""
    execution = await context.service.execution(context.caller, arguments.execution_id, 0)
    text = await context.gateway.part(Transcripts).of(context, execution)
    return Output(status=execution.status, **dict(paging.page(text, arguments.offset)))


@tools.add("GET", "/plugin/history", "reads")
async def list_history(context: ToolContext, arguments: HistoryQuery) -> History:
    """List the cells that a session ran, oldest first. Each is a version to roll back to."""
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

    def shown(version: Version) -> Cell:
        code = context.redactor.text(plain(version.code))
        # Whole code that is not ASCII gets less room, since it may be escaped.
        whole = _WHOLE_CODE_CHARS * len(code) // max(len(code.encode("unicode_escape")), 1)
        code = shorten(code, whole if arguments.version else _CODE_CHARS)
        return Cell(**{**dict(version), "code": code})

    cells = await asyncio.to_thread(paging.fitting, map(shown, found))
    following = cells[-1].version if more or len(cells) < len(found) else None
    return History(
        session_id=session_id, current_version=session.version, versions=cells, next=following
    )


@tools.add("POST", "/plugin/rollback", "writes")
async def rollback(context: ToolContext, arguments: Rollback) -> State:
    """Return a session's variables and files to how they were after a version. History is kept,
    and no iterations are given back.
    """
    session_id = await context.session_id(arguments.session_id, arguments.language)
    request = RollbackRequest(version=arguments.version, replay=arguments.replay)
    session = await context.service.rollback(context.caller, session_id, request)
    return _state(session, f"Variables and files are back at version {session.version}.")


@tools.add("POST", "/plugin/sessions", "renews")
async def new_session(context: ToolContext, arguments: NewSession) -> State:
    """Start over in an empty session with a new budget. Only when the user wants that, or agrees
    to go on after a budget is spent: execute_code starts the first session by itself.
    """
    request = SessionRequest(language=arguments.language, conversation_id=context.conversation_id)
    session = await context.service.create_session(context.caller, request)
    return _state(session, f"A new {session.language} session, with no variables and no files.")


def _state(session: Session, summary: str) -> State:
    feedback = f"{summary} Iterations left: {session.budget.iterations_left}."
    return State(feedback=feedback, session_id=session.id, version=session.version)


async def _result(context: ToolContext, execution: Execution) -> Result:
    gateway = context.gateway
    safe = await asyncio.to_thread(
        context.redactor.execution, execution, gateway.settings.feedback_chars
    )
    artifacts = paging.fitting(gateway.links.sign(safe, context.caller, context.base_url).artifacts)
    feedback = safe.feedback
    if len(artifacts) < len(safe.artifacts):
        feedback += f"\nOnly {len(artifacts)} files are linked here. read_file links any other."
    result = Result(
        status=safe.status,
        feedback=feedback,
        session_id=safe.session_id,
        execution_id=safe.id,
        version=safe.version,
        artifacts=artifacts,
    )
    for index, artifact in enumerate(artifacts):
        open_file = partial(context.service.history.artifact, context.caller, execution.id, index)
        result.linked.append(Linked(artifact, open_file))
    return result
