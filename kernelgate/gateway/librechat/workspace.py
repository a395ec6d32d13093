"""The session in which a call runs: the files that go in, and the reply that comes out."""

import asyncio
from typing import Literal

from pydantic import BaseModel, Field

from kernelgate.errors import Conflict, InvalidField, NotFound, TooLarge
from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import CUT_NOTICE
from kernelgate.gateway.librechat.callers import KEY_HOLDER
from kernelgate.gateway.librechat.storage import Storage, StoredFile, digest, new_id
from kernelgate.gateway.operations import Call
from kernelgate.schemas.executions import Execution, Name
from kernelgate.schemas.files import FileQuery
from kernelgate.schemas.limits import Amount
from kernelgate.schemas.sessions import Session, SessionQuery, SessionRequest

MAX_FILES = 1000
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
    notices: list[str] = Field(default_factory=list)
    """What the model must be told, after stderr."""


async def choose(call: Call, request: Placement) -> Workspace:
    """Whoever calls this must call `close`."""
    if not request.runtime_session_hint:
        return Workspace(session=await call.gateway.part(Storage).begin(call.caller))
    claimed = request.user_id if call.caller.user == KEY_HOLDER else None
    return await _runtime(call, digest(call.caller, claimed or "", request.runtime_session_hint))


async def close(call: Call, workspace: Workspace) -> None:
    if not workspace.runtime_status:
        await call.gateway.part(Storage).end(call.caller, workspace.session.id)


def timeout_s(call: Call, workspace: Workspace, request: Placement) -> float:
    """A runtime has a person's limits, so that it lasts, but by default a model's time per call."""
    limits = call.gateway.settings.limits
    asked_s = request.timeout / 1000 if request.timeout else limits.default.timeout_s
    return min(max(asked_s, limits.floor.timeout_s), workspace.session.limits.timeout_s)


async def attach(call: Call, workspace: Workspace, request: Placement) -> None:
    """A file that cannot be had is named and left out, since later calls would bring it too."""
    storage, session_id = call.gateway.part(Storage), workspace.session.id
    problems = []
    for path, reference in {each.name: each for each in request.files or ()}.items():
        storage_id = reference.storage_session_id or reference.session_id or ""
        try:
            batch, file = await storage.find(call.caller, storage_id, reference.id)
            # What a runtime made, it has: as that is now, perhaps after a rollback.
            if batch.session_id != session_id:
                await storage.copy(call.caller, batch, file, session_id, path)
        except NotFound:
            problems.append(f"{path[-200:]!r} was not attached: it has expired or was deleted.")
        except (Conflict, InvalidField, TooLarge) as refusal:
            problems.append(f"{path[-200:]!r} was not attached: {str(refusal)[-300:]}.")
        else:
            workspace.attached[path] = file.read_only
    workspace.notices += problems[:_NAMED]
    if len(problems) > _NAMED:
        workspace.notices.append(f"{len(problems) - _NAMED} more files were not attached.")


async def listing(call: Call, workspace: Workspace) -> dict[str, float]:
    """When each of the session's files was last changed."""
    query = FileQuery(limit=10_000)
    page = await call.service.history.files(call.caller, workspace.session.id, query)
    return {file.path: file.modified_at.timestamp() for file in page.files}


async def conclude(
    call: Call, workspace: Workspace, before: dict[str, float], execution: Execution
) -> Result:
    """`before` is the `listing` from when the execution, which has now ended, began."""
    after, runtime = await listing(call, workspace), workspace.runtime_status is not None
    made = {
        new_id(): StoredFile(name=each.name, size=each.size, artifact=index if runtime else None)
        for index, each in enumerate(execution.artifacts)
        if each.name in after and not workspace.attached.get(each.name)
    }
    storage_id = await call.gateway.part(Storage).add(
        call.caller, workspace.session.id, made, execution.id if runtime else None
    )
    listed = {each.name for each in execution.artifacts}
    skipped = [
        path
        for path, changed_at in after.items()
        if changed_at != before.get(path)
        and not (path in listed or workspace.attached.get(path) or _is_hidden(path))
    ]
    gone = [path for path, fixed in workspace.attached.items() if not (fixed or path in after)]

    redactor = call.gateway.part(Redactor)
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


async def _runtime(call: Call, name: str) -> Workspace:
    service, caller, conversation_id = call.service, call.caller, f"librechat-{name}"
    query = SessionQuery(conversation_id=conversation_id, open=True)
    if found := (await service.sessions(caller, query)).sessions:
        return Workspace(session=found[-1], runtime_status="reused")
    request = SessionRequest(
        conversation_id=conversation_id,
        interactive=True,
        undo=call.gateway.settings.checkpoints.other_apis_undo,
    )
    new = await service.create_session(caller, request)
    # Of simultaneous first calls, all take the oldest session.
    oldest = [new, *(await service.sessions(caller, query)).sessions][-1]
    if oldest.id != new.id:
        await service.end_session(caller, new.id, purge=True)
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
