"""`/v1`: the complete API."""

from typing import Any

from pydantic import BaseModel, Field

from kernelgate.errors import NotFound
from kernelgate.gateway.operations import Call, Operations, Upload
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import (
    Diff,
    DiffQuery,
    ExecuteRequest,
    Execution,
    SessionChoice,
    ToolResults,
    VersionDetail,
    VersionPage,
    VersionQuery,
    Wait,
)
from kernelgate.schemas.files import File, FilePage, FileQuery
from kernelgate.schemas.messages import Event
from kernelgate.schemas.server import Download
from kernelgate.schemas.sessions import (
    ForkRequest,
    Forks,
    ForksRequest,
    RollbackRequest,
    Session,
    SessionChange,
    SessionPage,
    SessionQuery,
    SessionRequest,
)
from kernelgate.schemas.tools import MAX_RESULTS_BYTES
from kernelgate.schemas.tries import Try, TryRequest

operations = Operations()
route = operations.route


class WaitQuery(BaseModel):
    wait_s: Wait = 0


class EndQuery(BaseModel):
    purge: bool = Field(False, description="Also erase all that the session stored.")


class AfterQuery(BaseModel):
    after: int = Field(0, ge=0, lt=2**62, description="The last `seq` that was seen.")


class StreamEvent(BaseModel):
    """An event as `/v1` shows it: a Jupyter message's type and content."""

    seq: int
    execution_id: str | None
    type: str
    content: dict[str, Any]

    @classmethod
    def of(cls, event: Event) -> "StreamEvent":
        message = event.message
        return cls.model_construct(
            seq=event.seq,
            execution_id=event.execution_id,
            type=message.type,
            content=message.content,
        )


class EventPage(BaseModel):
    events: list[StreamEvent]
    next: int | None = Field(description="Pass it as `after`. Null on the last, empty page.")


@route("POST", "/v1/execute")
async def execute(call: Call, body: ExecuteRequest) -> Execution:
    """Run a cell in the named session, else in the conversation's, else in a new one."""
    if not body.conversation_id and call.conversation_id:
        body = ExecuteRequest.model_validate(
            {**dict(body), "conversation_id": call.conversation_id}
        )
    return call.signed(await call.service.call(call.caller, op.RunCell(body)))


@route("GET", "/v1/executions/{id}")
async def get_execution(call: Call, id: str, query: WaitQuery) -> Execution:
    """The execution so far."""
    return call.signed(await call.service.execution(call.caller, id, query.wait_s))


@route("POST", "/v1/executions/{id}/tool_results", max_body_bytes=MAX_RESULTS_BYTES)
async def send_tool_results(call: Call, id: str, body: ToolResults) -> Execution:
    """Answer some or all of a waiting cell's tool calls. It is safe to repeat."""
    return call.signed(await call.service.call(call.caller, op.AnswerTools(id, body)))


@route("GET", "/v1/executions/{id}/events")
async def list_events(call: Call, id: str, query: AfterQuery) -> EventPage:
    """Its iopub messages, which hold far more output than the execution's own fields."""
    events = await call.service.history.outputs(call.caller, id, query.after)
    return EventPage(events=[*map(StreamEvent.of, events)], next=events[-1].seq if events else None)


@route("GET", "/v1/executions/{id}/artifacts/{index}", access="key_or_link")
async def get_artifact(call: Call, id: str, index: int) -> Download:
    """An artifact's bytes. The signed URL in the execution needs no key."""
    return await call.service.history.artifact(call.caller, id, index)


@route("POST", "/v1/sessions", status=201)
async def create_session(call: Call, body: SessionRequest) -> Session:
    """Start a session. If it names a conversation, that conversation's budget starts again."""
    if not body.conversation_id and call.conversation_id:
        body = SessionRequest.model_validate(
            {**dict(body), "conversation_id": call.conversation_id}
        )
    return await call.service.call(call.caller, op.CreateSession(body))


@route("GET", "/v1/sessions")
async def list_sessions(call: Call, query: SessionQuery) -> SessionPage:
    """The key's sessions, newest first."""
    return await call.service.sessions(call.caller, query)


@route("GET", "/v1/sessions/{id}")
async def get_session(call: Call, id: str) -> Session:
    """A session, with what is left of its budget."""
    return await call.service.session(call.caller, id)


@route("PATCH", "/v1/sessions/{id}")
async def change_session(call: Call, id: str, body: SessionChange) -> Session:
    """Change its time, memory, CPUs or budget. Its state is kept."""
    return await call.service.call(call.caller, op.ChangeSession(id, body))


@route("DELETE", "/v1/sessions/{id}", status=204)
async def end_session(call: Call, id: str, query: EndQuery) -> None:
    """End it. Its history stays readable, unless it is purged."""
    await call.service.call(call.caller, op.EndSession(id, purge=query.purge))


@route("POST", "/v1/sessions/{id}/interrupt")
async def interrupt(call: Call, id: str) -> Session:
    """Stop the running cell. Queued cells still run."""
    return await call.service.call(call.caller, op.Interrupt(id))


@route("POST", "/v1/sessions/{id}/restart")
async def restart(call: Call, id: str) -> Session:
    """Go on with a fresh kernel. History, files and budget stay."""
    return await call.service.call(call.caller, op.Restart(id))


@route("POST", "/v1/sessions/{id}/checkpoint")
async def checkpoint(call: Call, id: str) -> Session:
    """Make its current version restorable now."""
    return await call.service.call(call.caller, op.Checkpoint(id))


@route("POST", "/v1/sessions/{id}/hibernate")
async def hibernate(call: Call, id: str) -> Session:
    """Save it to disk now. Its next cell wakes it."""
    return await call.service.call(call.caller, op.Hibernate(id))


@route("POST", "/v1/sessions/{id}/rollback")
async def rollback(call: Call, id: str, body: RollbackRequest) -> Session:
    """Return its variables and files to how they were after a version."""
    return await call.service.call(call.caller, op.Rollback(id, body))


@route("POST", "/v1/sessions/{id}/try")
async def try_code(call: Call, id: str, body: TryRequest) -> Try:
    """Run several candidates from one state, and keep the first that passes."""
    return call.signed(
        await call.service.call(
            call.caller, op.TryCandidates(SessionChoice.model_construct(session_id=id), body)
        )
    )


@route("GET", "/v1/sessions/{id}/try/{try_id}")
async def get_try(call: Call, id: str, try_id: str, query: WaitQuery) -> Try:
    """The try so far. `/v1/executions/{try_id}` gives the same."""
    found = await call.service.execution(call.caller, try_id, query.wait_s)
    if not isinstance(found, Try) or found.session_id != id:
        raise NotFound(f"the session has no try {try_id[:64]!r}")
    return call.signed(found)


@route("POST", "/v1/sessions/{id}/forks", status=201)
async def forks(call: Call, id: str, body: ForksRequest) -> Forks:
    """Start several independent sessions from one version."""
    return await call.service.call(call.caller, op.ForkMany(id, body))


@route("POST", "/v1/sessions/{id}/fork", status=201)
async def fork(call: Call, id: str, body: ForkRequest) -> Session:
    """Start an independent session from a version's variables, files and history."""
    return await call.service.call(call.caller, op.Fork(id, body))


@route("GET", "/v1/sessions/{id}/versions")
async def list_versions(call: Call, id: str, query: VersionQuery) -> VersionPage:
    """Its versions, or those of one snippet, oldest first."""
    return await call.service.history.versions(call.caller, id, query)


@route("GET", "/v1/sessions/{id}/versions/{version}")
async def get_version(call: Call, id: str, version: int) -> VersionDetail:
    """A version with its execution."""
    detail = await call.service.history.version(call.caller, id, version)
    return detail.model_copy(update={"execution": call.signed(detail.execution)})


@route("GET", "/v1/sessions/{id}/diff")
async def diff(call: Call, id: str, query: DiffQuery) -> Diff:
    """How the code of two versions differs."""
    return await call.service.history.diff(call.caller, id, query)


@route("GET", "/v1/sessions/{id}/notebook")
async def export_notebook(call: Call, id: str) -> Download:
    """The current version's ancestry, with outputs, as an `.ipynb`."""
    return await call.service.history.notebook(call.caller, id)


@route("GET", "/v1/sessions/{id}/files")
async def list_files(call: Call, id: str, query: FileQuery) -> FilePage:
    """The files in its working directory, by path."""
    return await call.service.history.files(call.caller, id, query)


@route("GET", "/v1/sessions/{id}/files/{path:path}")
async def download_file(call: Call, id: str, path: str) -> Download:
    """A file's bytes. This wakes no sandbox."""
    return await call.service.history.download(call.caller, id, path)


@route("PUT", "/v1/sessions/{id}/files/{path:path}", status=201)
async def upload_file(call: Call, id: str, path: str, upload: Upload) -> File:
    """Store the request's bytes as a file. It survives a crash and a rollback."""
    return await call.service.upload(call.caller, id, path, upload)


@route("DELETE", "/v1/sessions/{id}/files/{path:path}", status=204)
async def delete_file(call: Call, id: str, path: str) -> None:
    """Delete a file, or a folder with all that is in it."""
    await call.service.call(call.caller, op.DeleteFile(id, path))
