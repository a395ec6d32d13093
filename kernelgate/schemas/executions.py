"""Running a cell, and the version that it leaves."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kernelgate.schemas.limits import Amount, Strict
from kernelgate.schemas.tools import RecordedCall, ToolCall, ToolResult, Tools

MAX_CODE_BYTES = 64 << 10
MAX_WAIT_S = 40

Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*$")]
Wait = Annotated[float, Field(ge=0, description=f"Seconds to wait, at most {MAX_WAIT_S}.")]

Status = Literal[
    "queued",
    "running",
    "ok",
    "error",
    "compile_error",
    "timeout",
    "interrupted",
    "out_of_memory",
    "crashed",
    "lost",
]
"""Those that are stored. A running execution is shown as `waiting` while it has `tool_calls`."""
VersionKind = Literal["cell", "command", "attempt", "restart", "autosave"]
WITHOUT_CODE = ("restart", "autosave")
"""The kinds of version that the server makes by itself."""
UNFINISHED = ("queued", "running", "waiting")
RESTARTED = "it was restarted"
"""The `cause` of a state change that the user asked for. The notebook compares this text."""


class CellRequest(Strict):
    code: str = Field(description="At most 64 KB.")
    snippet: Name | None = Field(None, description="Cells with one name form one history.")
    timeout_s: Amount | None = Field(None, description="Replaces the session's time limit.")
    checkpoint: bool = Field(False, description="Make the version restorable before replying.")
    atomic: bool = Field(False, description="Unless it ends `ok`, undo all that it changed.")
    idempotency_key: Name | None = Field(None, description="A repeat runs nothing.")
    tools: Tools | None = Field(None, description="The client's own, which the cell may call.")
    tool_timeout_s: Amount | None = Field(None, description="How long a call waits for its result.")


class CellOptions(BaseModel):
    """What a session needs to know about a cell, beyond its stored record."""

    snippet: str | None = None
    checkpoint: bool = False


class SessionChoice(Strict):
    session_id: Name | None = None
    conversation_id: Name | None = Field(None, description="Names a session, made on first use.")
    language: Name | None = Field(None, description="Python, unless the session has another.")


class ExecuteRequest(SessionChoice, CellRequest):
    wait_s: Wait = 25


class ToolResults(Strict):
    results: list[ToolResult] = Field(min_length=1, max_length=1000)
    wait_s: Wait = 25


class CellError(BaseModel):
    name: str
    message: str
    line: int | None = Field(None, description="In the cell's own code, from 1.")
    source: str | None = Field(None, description="That line's text.")
    traceback: str = ""
    repeats: int = Field(1, description="How many cells in a row have failed with it.")


class Artifact(BaseModel):
    name: str
    mime_type: str
    size: int
    url: str


class Variable(BaseModel):
    name: str = Field(max_length=100)
    type: str = Field(max_length=100)
    shape: str | None = Field(None, max_length=60)


class StateChange(BaseModel):
    """Why and how a session's kernel was replaced."""

    cause: str
    restored_from: int | None = Field(description="The version whose variables came back.")
    missing_versions: list[int] = Field(description="Later versions that are not in the state.")


class CheckVerdict(BaseModel):
    passed: bool
    reason: str | None = Field(None, description="Why it did not pass.")


class Outcome(BaseModel):
    """What an execution has produced so far."""

    stdout: str = ""
    stderr: str = ""
    result: str | None = None
    displays: list[str] = Field(default_factory=list, description="What it displayed, as text.")
    error: CellError | None = None
    exit_code: int | None = Field(
        None, description="Of its shell commands: the last that failed, or 0. Null if it ran none."
    )
    verdict: CheckVerdict | None = Field(
        None, description="Only for a try's check that ended `ok`."
    )
    can_install: bool | None = Field(
        None, description="If a module was missing: whether this server has a mirror for it."
    )
    artifacts: list[Artifact] = Field(default_factory=list)
    unlisted_artifacts: int = Field(0, description="How many more there were than are listed.")
    variables: list[Variable] = Field(default_factory=list, description="Those that it changed.")
    deleted_variables: list[str] = Field(default_factory=list, description="At most 20.")
    deleted_files: list[str] = Field(default_factory=list, description="At most 20.")
    undone: bool = Field(False, description="It was atomic, and all that it changed is undone.")
    undo_version: int | None = Field(
        None, description="If it failed: a rollback to this undoes all that it changed."
    )
    truncated: bool = False
    kernel_state: Literal["kept", "restored", "lost"] = "kept"
    state_change: StateChange | None = None
    warnings: list[str] = Field(default_factory=list)
    feedback: str = ""
    iterations_left: int = 0
    duration_ms: int = 0
    cpu_ms: int = 0
    peak_memory_mb: float = 0
    tool_calls_made: int = 0
    tool_wait_ms: int = Field(0, description="The part of `duration_ms` that it waited for tools.")


class Execution(Outcome):
    id: str
    session_id: str
    version: int | None = Field(description="Null until it starts, and if it never does.")
    status: Literal[Status, "waiting"]
    queued_behind: str | None = Field(None, description="The execution that it waits for.")
    tool_calls: list[ToolCall] = Field(
        default_factory=list, description="While it is `waiting`: those that need a result."
    )

    @property
    def stored_status(self) -> Status:
        """For the routes whose clients have no tools to answer with."""
        return "running" if self.status == "waiting" else self.status


class Version(BaseModel):
    version: int
    parent: int | None
    base: int | None = Field(
        None, description="The version whose variables it ran on. After a restart, not its parent."
    )
    snippet: str | None
    code: str
    status: Status
    kind: VersionKind = "cell"
    restorable: bool
    no_checkpoint: str | None = Field(None, description="Why it is not restorable.")
    execution_id: str
    created_at: datetime


class VersionDetail(Version):
    execution: Execution
    tool_calls: list[RecordedCall] = Field(default_factory=list, description="With their results.")


class VersionPage(BaseModel):
    versions: list[Version]
    next: int | None = Field(description="Pass it as `after` for the next page.")


class VersionQuery(BaseModel):
    snippet: Name | None = None
    after: int = Field(0, ge=0, lt=2**31)
    limit: int = Field(100, ge=1, le=1000)
    wait: bool = Field(True, description="Wait for checkpoints that are being stored.")


class DiffQuery(BaseModel):
    start: int | None = Field(
        None,
        alias="from",
        ge=1,
        lt=2**31,
        description="By default the snippet's previous version, or else the parent.",
    )
    to: int = Field(ge=1, lt=2**31)


class Diff(BaseModel):
    start: int | None = Field(serialization_alias="from")
    to: int
    diff: str = Field(description="Unified.")
