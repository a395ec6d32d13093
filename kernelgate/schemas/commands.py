"""Shell commands in a session: in a cell's turn, or as processes beside the cells."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from kernelgate.schemas.executions import Execution, Name, Wait
from kernelgate.schemas.limits import Amount, Strict
from kernelgate.schemas.tools import Tools

MAX_STDIN_BYTES = 1 << 20
MAX_ENV_BYTES = 64 << 10
MAX_ENV_NAMES = 256
MAX_LABEL_CHARS = 4000
SHOWN_CHARS = 1000
"""Of a command's text, in replies."""

Stream = Literal["stdout", "stderr"]
ProcessStatus = Literal["running", "ok", "error", "timeout", "interrupted", "lost"]
"""A process is `lost` if the sandbox no longer knows it, as after a restart or a rollback."""

_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def _for_a_program(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _checked_env(env: dict[str, str]) -> dict[str, str]:
    for name in env:
        if not name or "=" in name:
            raise ValueError(f"{name[:60]!r} is not the name of a variable")
    if sum(len(f"{name}={value}".encode()) for name, value in env.items()) > MAX_ENV_BYTES:
        raise ValueError(f"is over the limit of {MAX_ENV_BYTES} bytes")
    return env


def _checked_stdin(text: str) -> str:
    if len(text.encode()) > MAX_STDIN_BYTES:
        raise ValueError(f"is over the limit of {MAX_STDIN_BYTES} bytes. Upload it as a file")
    return text


Text = Annotated[str, AfterValidator(_for_a_program)]
Directory = Annotated[str, Field(max_length=1000), AfterValidator(_for_a_program)]
Env = Annotated[dict[Text, Text], Field(max_length=MAX_ENV_NAMES), AfterValidator(_checked_env)]
Stdin = Annotated[str, AfterValidator(_checked_stdin)]
Label = Annotated[str, Field(max_length=MAX_LABEL_CHARS, pattern=r"^[ -\x7f]*$")]


class Invocation(Strict):
    """How a command is started."""

    command: Text = Field(description="For `bash -c`. At most 64 KB.")
    cwd: Directory | None = Field(None, description="From /mnt/data, which is the default.")
    env: Env | None = Field(None, description="Over the session's own variables.")
    stdin: Stdin | None = Field(None, description="At most 1 MB. By default it is empty.")


class CommandRequest(Invocation):
    timeout_s: Amount | None = Field(
        None, description="By default the session's time limit, and none in the background."
    )
    wait_s: Wait | None = Field(None, description="By default 25, and 0 in the background.")
    atomic: bool = Field(False, description="Unless it ends `ok`, undo all that it changed.")
    background: bool = Field(False, description="Run it beside the cells. It makes no version.")
    idempotency_key: Name | None = Field(None, description="A repeat runs nothing.")
    tools: Tools | None = Field(None, description="The client's own, for `tools NAME JSON`.")
    tool_timeout_s: Amount | None = Field(None, description="How long a call waits for its result.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tools and self.background:
            raise ValueError("a background command cannot have tools, since it is no execution")
        if self.atomic and self.background:
            raise ValueError("a background command cannot be atomic, since it makes no version")
        return self


class CommandQuery(BaseModel):
    wait_s: Wait = 0
    offset: int = Field(
        0, ge=0, lt=2**62, description="In the background: `next_offset` of the last reply."
    )


class Command(Execution):
    command: str = Field(description="Its first 1,000 characters.")
    background: bool = False
    pid: int | None = Field(None, description="In the background: its shell's, in the sandbox.")
    next_offset: int | None = Field(
        None, description="In the background: pass it as `offset` to get only newer output."
    )


class RunningCommand(BaseModel):
    id: str
    command: str = Field(description="Its first 1,000 characters.")
    status: Literal["queued", "running"]
    background: bool
    terminal: bool = False
    pid: int | None = None


class RunningCommands(BaseModel):
    commands: list[RunningCommand]


class Size(Strict):
    cols: int = Field(80, ge=1, le=10_000)
    rows: int = Field(24, ge=1, le=10_000)


class ProcessRequest(Invocation):
    keep_stdin: bool = False
    """Its input stays open after `stdin`."""
    terminal: Size | None = None
    """It gets a pty, all of whose output is `stdout`."""
    paced: bool = False
    """It waits for its one reader, who then loses none of its output."""
    patience_s: Amount | None = None
    """A paced one waits only this long, and then not again until it is read."""
    label: Label | None = None
    """Comes back in lists while it runs."""
    hang_up_s: Amount | None = None
    """It is hung up once nobody has read from it for this long."""
    timeout_s: Amount | None = None
    idempotency_key: Name | None = None


class Process(BaseModel):
    id: str = Field(max_length=64)
    pid: int | None = Field(None, ge=0, lt=2**31)
    """None if it could not start, which its `stderr` explains, or if it is lost."""
    command: str = Field(max_length=SHOWN_CHARS)
    terminal: bool = False
    status: ProcessStatus
    exit_code: int | None = Field(None, ge=0, le=255)
    duration_ms: int = Field(0, ge=0, lt=2**62)
    output_bytes: int = Field(0, ge=0, lt=2**62)
    label: Label | None = None


class Usage(BaseModel):
    """What a sandbox is using now."""

    cpus: float
    memory_bytes: int
    """With its files, which live in memory."""
    disk_bytes: int


class ProcessQuery(BaseModel):
    offset: int = Field(0, ge=0, lt=2**62)
    """In bytes of both streams together."""
    wait_s: Wait = 0
    until: Literal["output", "end"] = "output"
    """What ends the wait early. Its end always does."""
    wake: bool = True
    """If false, the session may fall asleep meanwhile, and is not woken."""
    files: bool = False
    """Bring the session's list of files up to date, as is always done once it has ended."""


class Chunk(BaseModel):
    model_config = _BYTES

    stream: Stream
    data: bytes


class ProcessOutput(BaseModel):
    process: Process
    offset: int = Field(ge=0, lt=2**62)
    """Of the first chunk. Beyond the one asked for, if output was dropped; before it, if the
    session has gone back to a time when there was less.
    """
    chunks: list[Chunk] = Field(max_length=10_000)
    """All that is kept from there on, which is at most 1 MB."""

    @property
    def next_offset(self) -> int:
        return self.offset + sum(len(chunk.data) for chunk in self.chunks)


class ProcessControl(BaseModel):
    """What is given is done in this order."""

    model_config = _BYTES

    input: bytes = Field(b"", max_length=MAX_STDIN_BYTES)
    close_input: bool = False
    size: Size | None = None
    signal: int | None = Field(None, ge=1, le=64)
    """For the command and all that it has started."""
    stop_pacing: bool = False
    """Its reader has left, so it waits for none until it is read. Alone, it wakes no session."""
    hang_up: bool = False
    """As when a terminal is closed. Alone, it does not wake a session."""
    stop: bool = False
    """SIGTERM to all of them, and SIGKILL two seconds later. The call waits for their end."""
