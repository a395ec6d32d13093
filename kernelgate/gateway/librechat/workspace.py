"""The session in which a call runs: the files that go in, and the reply that comes out."""

import asyncio
from typing import Literal

from pydantic import BaseModel, Field

from kernelgate.errors import Conflict, InvalidField, NotFound, TooLarge
from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import CUT_NOTICE
from kernelgate.gateway.librechat import folders
from kernelgate.gateway.librechat.callers import KEY_HOLDER
from kernelgate.gateway.librechat.origins import Origins
from kernelgate.gateway.librechat.storage import Storage, StoredFile, digest, new_id
from kernelgate.gateway.routes import RouteContext
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import Execution, Name
from kernelgate.schemas.files import File, FileQuery
from kernelgate.schemas.limits import Amount
from kernelgate.schemas.sessions import Session, SessionQuery, SessionRequest

MAX_FILES = 1000
_MAX_HIDDEN = 50
"""Of the hidden files and empty folders that one call returns."""
_NAMED = 20
"""Of the files that were left out. LibreChat ignores a longer list."""


class FileReference(BaseModel):
    id: Name
    name: str = Field(max_length=1000)
    storage_session_id: Name | None = None
    session_id: Name | None = None
    """What older releases of LibreChat call it."""


class Placement(BaseModel):
    """The fields of a request that say where and how long it runs. Unknown ones are ignored."""

    files: list[FileReference] | None = Field(None, max_length=MAX_FILES)
    runtime_session_hint: str | None = Field(None, max_length=1000)
    user_id: str | None = Field(None, max_length=1000)
    timeout: Amount | None = Field(None, description="In milliseconds.")


class MadeFile(BaseModel):
    id: str
    name: str
    storage_session_id: str


class Truncation(BaseModel):
    code: Literal["artifact_truncated"] = "artifact_truncated"
    reasons: dict[str, int]
    skipped: list[str]
    skipped_count: int


class Result(BaseModel):
    session_id: str
    """The storage session of `files`."""
    stdout: str = ""
    stderr: str = ""
    code: int | None = None
    status: Literal["OL"] | None = None
    """Says that stdout was cut, whereupon LibreChat reads an image in smaller pieces."""
    files: list[MadeFile] = Field(default_factory=list)
    deleted_files: list[str] = Field(default_factory=list)
    artifact_truncation: Truncation | None = None
    runtime_session_id: str | None = None
    runtime_status: Literal["new", "reused"] | None = None


class Workspace(BaseModel):
    """Plain data, so that a call which spans requests can store it."""

    session: Session
    runtime_status: Literal["new", "reused"] | None = None
    """None if the session is for this call alone."""
    attached: dict[str, bool] = Field(default_factory=dict)
    """The paths of the request's files, and whether each is read-only."""
    attached_folders: list[str] = Field(default_factory=list)
    """Those that the request's `.dirkeep` files stand for."""
    notices: list[str] = Field(default_factory=list)
    """What the model must be told, after stderr."""


async def choose(context: RouteContext, request: Placement) -> Workspace:
    """Whoever calls this must call `close`."""
    if not request.runtime_session_hint:
        return Workspace(session=await context.gateway.part(Storage).begin(context.caller))
    claimed = request.user_id if context.caller.user == KEY_HOLDER else None
    return await _runtime(
        context, digest(context.caller, claimed or "", request.runtime_session_hint)
    )


async def close(context: RouteContext, workspace: Workspace) -> None:
    if not workspace.runtime_status:
        await context.gateway.part(Storage).end(context.caller, workspace.session.id)


def timeout_s(context: RouteContext, workspace: Workspace, request: Placement) -> float:
    """A runtime has a person's limits, so that it lasts, but by default a model's time per call."""
    limits = context.gateway.settings.limits
    asked_s = request.timeout / 1000 if request.timeout else limits.default.timeout_s
    return min(max(asked_s, limits.floor.timeout_s), workspace.session.limits.timeout_s)


async def attach(context: RouteContext, workspace: Workspace, request: Placement) -> None:
    """A file that cannot be had is named and left out, since later calls would bring it too."""
    present = (
        await listing(context, workspace) if workspace.runtime_status and request.files else {}
    )
    problems = []
    for path, reference in {each.name: each for each in request.files or ()}.items():
        try:
            await _attach_file(context, workspace, reference, is_present=path in present)
        except NotFound:
            problems.append(f"{path[-200:]!r} was not attached: it has expired or was deleted.")
        except (Conflict, InvalidField, TooLarge) as refusal:
            problems.append(f"{path[-200:]!r} was not attached: {str(refusal)[-300:]}.")
    workspace.notices += problems[:_NAMED]
    if len(problems) > _NAMED:
        workspace.notices.append(f"{len(problems) - _NAMED} more files were not attached.")


async def _attach_file(
    context: RouteContext, workspace: Workspace, reference: FileReference, *, is_present: bool
) -> None:
    storage, session_id, path = context.gateway.part(Storage), workspace.session.id, reference.name
    storage_id = reference.storage_session_id or reference.session_id or ""
    batch, file = await storage.find(context.caller, storage_id, reference.id)
    if folders.is_marker(path, file.size):
        await folders.make(context, session_id, path)
        workspace.attached_folders.append(path.rpartition("/")[0])
        return
    if not workspace.runtime_status:
        await storage.copy(context.caller, batch, file, session_id, path)
    else:
        origins = Origins(context, session_id)
        holds = await origins.holds(path, reference.id, file)
        # A runtime keeps a file of its own making as that is now, even if a rollback removed it.
        is_own = batch.session_id == session_id and file.name == path
        if not (holds is not False if is_own else holds and is_present):
            await storage.copy(context.caller, batch, file, session_id, path)
            await origins.note_copied(path, reference.id, file)
    workspace.attached[path] = file.read_only


async def listing(context: RouteContext, workspace: Workspace) -> dict[str, float]:
    """When each of the session's files was last changed."""
    return {file.path: file.modified_at.timestamp() for file in await _files(context, workspace)}


async def _files(context: RouteContext, workspace: Workspace) -> list[File]:
    query = FileQuery(limit=10_000)
    return (await context.service.history.files(context.caller, workspace.session.id, query)).files


async def conclude(
    context: RouteContext, workspace: Workspace, before: dict[str, float], execution: Execution
) -> Result:
    """`before` is the `listing` from when the execution, which has now ended, began."""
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
        returned += _also_returned(workspace, unlisted, found or {})
        known = workspace.attached_folders if found is not None else []
        gone += [folders.marker_of(folder) for folder in known if folder not in (found or {})]
    made = {new_id(): file for file in returned}
    storage_id = await context.gateway.part(Storage).add(
        context.caller, workspace.session.id, made, execution.id if runtime else None
    )
    for file_id, file in made.items() if runtime else ():
        await Origins(context, workspace.session.id).note_returned(file.name, file_id)
    kept = {file.name for file in returned}
    skipped = [file.path for file in unlisted if not (file.path in kept or _is_hidden(file.path))]

    redactor = context.gateway.part(Redactor)
    stderr = _with_lines(execution.stderr, [*_ending(execution), *workspace.notices])
    stdout, stderr = await asyncio.to_thread(
        lambda: [*map(redactor.text, (execution.stdout, stderr))]
    )
    result = Result(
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
            skipped=skipped[:_NAMED],
            skipped_count=len(skipped),
        )
    return result


def _also_returned(
    workspace: Workspace, unlisted: list[File], found: dict[str, bool]
) -> list[StoredFile]:
    """What the next call needs besides the artifacts: changes to attached files, hidden files and
    empty folders. The model is told of the hidden folders, which are too large to carry.
    """
    edited, hidden, lost = [], [], set()
    for file in unlisted:
        folder = file.path.rpartition("/")[0]
        if file.path in workspace.attached:
            edited.append(StoredFile(name=file.path, size=file.size))
        elif _is_hidden(folder):
            lost.add(_hidden_start(folder))
        elif _is_hidden(file.path):
            hidden.append(StoredFile(name=file.path, size=file.size))
    hidden += [
        StoredFile(name=folders.marker_of(folder), size=0)
        for folder, is_empty in found.items()
        if is_empty and not (_is_hidden(folder) or folder in workspace.attached_folders)
    ]
    lost = {path for path in lost if not path.endswith("__pycache__")}
    if names := sorted({*lost, *(file.name for file in hidden[_MAX_HIDDEN:])}):
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        shown = ", ".join(repr(name[-200:]) for name in names[:_NAMED])
        workspace.notices.append(f"Not kept for the next call: {shown}{more}.")
    return edited + hidden[:_MAX_HIDDEN]


async def _runtime(context: RouteContext, name: str) -> Workspace:
    service, caller, conversation_id = context.service, context.caller, f"librechat-{name}"
    query = SessionQuery(conversation_id=conversation_id, open=True)
    if found := (await service.sessions(caller, query)).sessions:
        return Workspace(session=found[-1], runtime_status="reused")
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
        return Workspace(session=oldest, runtime_status="reused")
    workspace = Workspace(session=new, runtime_status="new")
    ever = await service.sessions(caller, SessionQuery(conversation_id=conversation_id))
    if any(session.end_reason for session in ever.sessions):
        workspace.notices.append("The machine was reset. Only the attached files are in /mnt/data.")
    return workspace


def _ending(execution: Execution) -> list[str]:
    """LibreChat shows a model nothing but stdout and stderr."""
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


def _is_hidden(path: str) -> bool:
    return any(name.startswith((".", "__pycache__")) for name in path.split("/"))


def _hidden_start(path: str) -> str:
    """The path up to and with its first hidden name."""
    while _is_hidden(parent := path.rpartition("/")[0]):
        path = parent
    return path
