"""The session in which a call runs: the files that go in, and the reply that comes out."""

import asyncio
from typing import Literal

from pydantic import BaseModel, Field

from kernelgate.errors import Conflict, InvalidField, NotFound, TooLarge
from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import CUT_NOTICE
from kernelgate.gateway.librechat import folders
from kernelgate.gateway.librechat.callers import KEY_HOLDER
from kernelgate.gateway.librechat.origins import FileOrigins
from kernelgate.gateway.librechat.storage import FileStorage, StoredFile, digest, new_id
from kernelgate.gateway.routes import RouteContext
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import Execution, Name
from kernelgate.schemas.files import File, FileQuery, is_hidden
from kernelgate.schemas.limits import Amount
from kernelgate.schemas.sessions import Session, SessionQuery, SessionRequest

MAX_FILES = 1000
_MAX_HIDDEN = 50
"""The most hidden files and empty folders that one call returns."""
_MAX_NAMED = 20
"""The most files that are named as left out. LibreChat ignores a longer list."""


class FileReference(BaseModel):
    """A stored file, and the path that it gets in the session."""

    id: Name
    name: str = Field(max_length=1000)
    storage_session_id: Name | None = None
    session_id: Name | None = None
    """The storage id, under the name that older releases of LibreChat send."""


class ProgramOptions(BaseModel):
    """Says where, on which files and how long a program runs. Unknown fields are ignored."""

    files: list[FileReference] | None = Field(None, max_length=MAX_FILES)
    runtime_session_hint: str | None = Field(None, max_length=1000)
    user_id: str | None = Field(None, max_length=1000)
    timeout: Amount | None = Field(None, description="In milliseconds.")


class MadeFile(BaseModel):
    """A file that a program made or changed."""

    id: str
    name: str
    storage_session_id: str


class Truncation(BaseModel):
    """The changed files that a reply leaves out."""

    code: Literal["artifact_truncated"] = "artifact_truncated"
    reasons: dict[str, int]
    skipped: list[str]
    skipped_count: int


class ExecResult(BaseModel):
    """A program's output and its changes to the files."""

    session_id: str
    """The storage session of `files`."""
    stdout: str = ""
    stderr: str = ""
    code: int | None = None
    status: Literal["OL"] | None = None
    """`OL` says that stdout was cut, whereupon LibreChat reads an image in smaller pieces."""
    files: list[MadeFile] = Field(default_factory=list)
    deleted_files: list[str] = Field(default_factory=list)
    artifact_truncation: Truncation | None = None
    runtime_session_id: str | None = None
    runtime_status: Literal["new", "reused"] | None = None


class ProgramWorkspace(BaseModel):
    """A call's session and what was put in it. It is plain data, so it can be stored."""

    session: Session
    runtime_status: Literal["new", "reused"] | None = None
    """This is None if the session is for this call alone."""
    attached: dict[str, bool] = Field(default_factory=dict)
    """The paths of the request's files, and whether each is read-only."""
    attached_folders: list[str] = Field(default_factory=list)
    """The folders that the request's `.dirkeep` files stand for."""
    notices: list[str] = Field(default_factory=list)
    """The lines that the model must be told, after stderr."""


async def choose(context: RouteContext, request: ProgramOptions) -> ProgramWorkspace:
    """Returns the request's runtime, or else a new session. The caller must call `close`."""
    if not request.runtime_session_hint:
        return ProgramWorkspace(
            session=await context.gateway.component(FileStorage).begin(context.caller)
        )
    claimed = request.user_id if context.caller.user == KEY_HOLDER else None
    return await _open_runtime(
        context, digest(context.caller, claimed or "", request.runtime_session_hint)
    )


async def close(context: RouteContext, workspace: ProgramWorkspace) -> None:
    """Ends the session, unless it is a runtime."""
    if not workspace.runtime_status:
        await context.gateway.component(FileStorage).end(context.caller, workspace.session.id)


def timeout_s(context: RouteContext, workspace: ProgramWorkspace, request: ProgramOptions) -> float:
    """Returns the program's time limit. The default is a model's, even in a runtime."""
    limits = context.gateway.settings.limits
    asked_s = request.timeout / 1000 if request.timeout else limits.default.timeout_s
    return min(max(asked_s, limits.floor.timeout_s), workspace.session.limits.timeout_s)


async def attach(
    context: RouteContext, workspace: ProgramWorkspace, request: ProgramOptions
) -> None:
    """Copies the request's files into the session.

    A file that cannot be had is named and left out. Refusing would fail every later call too.
    """
    present = (
        await modified_times(context, workspace)
        if workspace.runtime_status and request.files
        else {}
    )
    problems = []
    for path, reference in {each.name: each for each in request.files or ()}.items():
        try:
            await _attach_file(context, workspace, reference, is_present=path in present)
        except NotFound:
            problems.append(f"{path[-200:]!r} was not attached: it has expired or was deleted.")
        except (Conflict, InvalidField, TooLarge) as refusal:
            problems.append(f"{path[-200:]!r} was not attached: {str(refusal)[-300:]}.")
    workspace.notices += problems[:_MAX_NAMED]
    if len(problems) > _MAX_NAMED:
        workspace.notices.append(f"{len(problems) - _MAX_NAMED} more files were not attached.")


async def _attach_file(
    context: RouteContext,
    workspace: ProgramWorkspace,
    reference: FileReference,
    *,
    is_present: bool,
) -> None:
    """Copies one file into the session, unless a runtime has it or a later state of it."""
    storage, session_id, path = (
        context.gateway.component(FileStorage),
        workspace.session.id,
        reference.name,
    )
    storage_id = reference.storage_session_id or reference.session_id or ""
    batch, file = await storage.find(context.caller, storage_id, reference.id)
    if folders.is_marker(path, file.size):
        await folders.make(context, session_id, path)
        workspace.attached_folders.append(path.rpartition("/")[0])
        return
    if not workspace.runtime_status:
        await storage.copy(context.caller, batch, file, session_id, path)
    else:
        origins = FileOrigins(context, session_id)
        holds = await origins.holds(path, reference.id, file)
        # A runtime keeps a file of its own making as that is now, even if a rollback removed it.
        is_own = batch.session_id == session_id and file.name == path
        if not (holds is not False if is_own else holds and is_present):
            await storage.copy(context.caller, batch, file, session_id, path)
            await origins.note_copied(path, reference.id, file)
    workspace.attached[path] = file.read_only


async def modified_times(context: RouteContext, workspace: ProgramWorkspace) -> dict[str, float]:
    """Returns when each of the session's files was last changed."""
    return {file.path: file.modified_at.timestamp() for file in await _files(context, workspace)}


async def _files(context: RouteContext, workspace: ProgramWorkspace) -> list[File]:
    query = FileQuery(limit=10_000)
    return (await context.service.history.files(context.caller, workspace.session.id, query)).files


async def build_result(
    context: RouteContext,
    workspace: ProgramWorkspace,
    before: dict[str, float],
    execution: Execution,
) -> ExecResult:
    """Returns the reply for a program that has ended, and stores the files that it names.

    `before` is what `modified_times` returned when the program started.
    """
    after = {file.path: file for file in await _files(context, workspace)}
    runtime = workspace.runtime_status is not None
    returned = [
        StoredFile(name=each.name, size=each.size, artifact=index if runtime else None)
        for index, each in enumerate(execution.artifacts)
        if each.name in after and not workspace.attached.get(each.name)
    ]
    listed = {each.name for each in execution.artifacts}
    unlisted = [
        file
        for path, file in after.items()
        if file.modified_at.timestamp() != before.get(path)
        and not (path in listed or workspace.attached.get(path))
    ]
    gone = [path for path, fixed in workspace.attached.items() if not (fixed or path in after)]
    if not runtime:
        # The session ends with this call, so whatever is not returned is lost.
        found = await folders.find(context, workspace.session.id)
        returned += _files_to_carry_over(workspace, unlisted, found or {})
        known = workspace.attached_folders if found is not None else []
        gone += [folders.marker_of(folder) for folder in known if folder not in (found or {})]
    made = {new_id(): file for file in returned}
    storage_id = await context.gateway.component(FileStorage).add(
        context.caller, workspace.session.id, made, execution.id if runtime else None
    )
    for file_id, file in made.items() if runtime else ():
        await FileOrigins(context, workspace.session.id).note_returned(file.name, file_id)
    kept = {file.name for file in returned}
    skipped = [file.path for file in unlisted if not (file.path in kept or is_hidden(file.path))]

    redactor = context.gateway.component(Redactor)
    stderr = _with_lines(execution.stderr, [*_status_lines(execution), *workspace.notices])
    stdout, stderr = await asyncio.to_thread(
        lambda: [*map(redactor.text, (execution.stdout, stderr))]
    )
    result = ExecResult(
        session_id=storage_id,
        stdout=stdout,
        stderr=stderr,
        code=execution.exit_code,
        status="OL" if execution.truncated and CUT_NOTICE.search(stdout) else None,
        files=[
            MadeFile(id=id, name=f.name, storage_session_id=storage_id) for id, f in made.items()
        ],
        deleted_files=gone,
        runtime_session_id=workspace.session.id if runtime else None,
        runtime_status=workspace.runtime_status,
    )
    # In a runtime, the difference may also be the work of a call that ran meanwhile.
    if skipped and execution.truncated:
        result.artifact_truncation = Truncation(
            reasons={"max_files": len(skipped)},
            skipped=skipped[:_MAX_NAMED],
            skipped_count=len(skipped),
        )
    return result


def _files_to_carry_over(
    workspace: ProgramWorkspace, unlisted: list[File], found: dict[str, bool]
) -> list[StoredFile]:
    """Returns what the next call needs besides the artifacts.

    That is the changed attachments, hidden files and empty folders. Hidden folders are too large to
    carry, so the model is told that they are lost.
    """
    edited, hidden, lost = [], [], set()
    for file in unlisted:
        folder = file.path.rpartition("/")[0]
        if file.path in workspace.attached:
            edited.append(StoredFile(name=file.path, size=file.size))
        elif is_hidden(folder):
            lost.add(_hidden_start(folder))
        elif is_hidden(file.path):
            hidden.append(StoredFile(name=file.path, size=file.size))
    hidden += [
        StoredFile(name=folders.marker_of(folder), size=0)
        for folder, is_empty in found.items()
        if is_empty and not (is_hidden(folder) or folder in workspace.attached_folders)
    ]
    lost = {path for path in lost if not path.endswith("__pycache__")}
    if names := sorted({*lost, *(file.name for file in hidden[_MAX_HIDDEN:])}):
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        shown = ", ".join(repr(name[-200:]) for name in names[:_MAX_NAMED])
        workspace.notices.append(f"Not kept for the next call: {shown}{more}.")
    return edited + hidden[:_MAX_HIDDEN]


async def _open_runtime(context: RouteContext, name: str) -> ProgramWorkspace:
    """Returns the open session of that name, and starts one if there is none."""
    service, caller, conversation_id = context.service, context.caller, f"librechat-{name}"
    query = SessionQuery(conversation_id=conversation_id, open=True)
    if found := (await service.sessions(caller, query)).sessions:
        return ProgramWorkspace(session=found[-1], runtime_status="reused")
    request = SessionRequest(
        conversation_id=conversation_id,
        interactive=True,
        undo=context.gateway.settings.checkpoints.other_apis_undo,
    )
    new = await service.call(caller, op.CreateSession(request))
    # Of simultaneous first calls, all take the oldest session.
    oldest = [new, *(await service.sessions(caller, query)).sessions][-1]
    if oldest.id != new.id:
        await service.call(caller, op.EndSession(new.id, purge=True))
        return ProgramWorkspace(session=oldest, runtime_status="reused")
    workspace = ProgramWorkspace(session=new, runtime_status="new")
    ever = await service.sessions(caller, SessionQuery(conversation_id=conversation_id))
    if any(session.end_reason for session in ever.sessions):
        workspace.notices.append("The machine was reset. Only the attached files are in /mnt/data.")
    return workspace


def _status_lines(execution: Execution) -> list[str]:
    """Returns the failure and warnings as lines, since LibreChat shows a model only output."""
    if execution.status == "ok":
        return execution.warnings
    if execution.status == "error" and execution.exit_code:
        return [f"Exit code {execution.exit_code}.", *execution.warnings]
    error = execution.error
    cause = f"{error.name}: {error.message}" if error else f"It ended as {execution.status}."
    return [cause, *execution.warnings]


def _with_lines(text: str, lines: list[str]) -> str:
    gap = "\n" if lines and text and not text.endswith("\n") else ""
    return text + gap + "".join(f"{line}\n" for line in lines)


def _hidden_start(path: str) -> str:
    """Returns the path up to and including its first hidden name."""
    while is_hidden(parent := path.rpartition("/")[0]):
        path = parent
    return path
