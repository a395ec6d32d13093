"""The one interface between the routes and the sessions.

Arguments and results are plain values, pydantic models or streams of them. Every method refuses
with a `Refusal`, and treats another key's objects as absent.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel

from kernelgate.runs.interface import Runs
from kernelgate.schemas.commands import (
    Command,
    CommandQuery,
    CommandRequest,
    Invocation,
    Process,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    RunningCommands,
    Usage,
)
from kernelgate.schemas.executions import (
    CellRequest,
    Diff,
    DiffQuery,
    ExecuteRequest,
    Execution,
    SessionChoice,
    ToolResults,
    VersionDetail,
    VersionPage,
    VersionQuery,
)
from kernelgate.schemas.files import File, FilePage, FileQuery
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Event, Message
from kernelgate.schemas.records import Document, Record
from kernelgate.schemas.sessions import (
    Caller,
    ForkRequest,
    Forks,
    ForksRequest,
    RollbackRequest,
    SecretScope,
    Session,
    SessionChange,
    SessionPage,
    SessionQuery,
    SessionRequest,
)
from kernelgate.schemas.tries import Try, TryRequest


class Health(BaseModel):
    status: str
    sandboxes: int
    warm: dict[str, int]
    queued: int
    """Cells and runs that have not begun."""
    workers: int = 1
    preparing: int = 0
    """Templates that are being built. Until theirs is, kernels boot cold."""


class KernelInfo(BaseModel):
    language: str
    kernel_name: str
    aliases: list[str]
    spec: dict[str, Any]
    """Its `kernel.json`."""
    resources: dict[str, bytes]
    """Its logos, by file name."""
    install: str | None
    """The cell that installs `{packages}`, if it has packages."""


@dataclass(frozen=True)
class Download:
    name: str
    mime_type: str
    size: int | None
    chunks: AsyncIterator[bytes]
    etag: str | None = None


class Access(Protocol):
    async def authenticate(self, token: str) -> Caller: ...

    async def named(self, key_name: str) -> Caller:
        """For a request that has proved in another way that it may act as that key."""

    async def is_valid(self, caller: Caller) -> bool:
        """Whether its key still works."""

    async def secret(self, name: str) -> str:
        """A random value that every gateway of this installation shares."""

    async def check(self, caller: Caller) -> None:
        """Refuses a key that is revoked or suspended."""

    async def admit(self, caller: Caller) -> None:
        """Like `check`, and counts one request against the key's rate."""

    async def is_admin(self, caller: Caller) -> bool: ...


class Allowances(Protocol):
    """What a key may use outside this server."""

    async def require_tokens(self, caller: Caller, least: int) -> None:
        """Refuses a key that has fewer of today's model tokens left."""

    async def reserve_tokens(self, caller: Caller, least: int, most: int) -> int:
        """Like `require_tokens`. It takes up to `most`, and gives their number."""

    async def settle_tokens(self, caller: Caller, reserved: int, used: int) -> None: ...

    async def reaches_network(self, caller: Caller) -> bool:
        """Whether code in an open or a new session of the key can reach a host or a mirror."""


class History(Protocol):
    """What is stored. None of it needs or wakes a sandbox."""

    async def versions(
        self, caller: Caller, session_id: str, query: VersionQuery
    ) -> VersionPage: ...

    async def version(self, caller: Caller, session_id: str, version: int) -> VersionDetail: ...

    async def is_attempt(self, caller: Caller, execution_id: str) -> bool: ...

    async def diff(self, caller: Caller, session_id: str, query: DiffQuery) -> Diff: ...

    async def notebook(self, caller: Caller, session_id: str) -> Download: ...

    async def document(self, caller: Caller, session_id: str) -> Document | None: ...

    async def save_document(
        self, caller: Caller, session_id: str, notebook: bytes, revision: int
    ) -> int:
        """Gives the new revision. Refuses unless `revision` is the stored one, or 0 for none."""

    async def outputs(self, caller: Caller, execution_id: str, after: int) -> list[Event]:
        """One page of an execution's iopub messages; an empty one is the last."""

    async def artifact(self, caller: Caller, execution_id: str, index: int) -> Download: ...

    async def files(self, caller: Caller, session_id: str, query: FileQuery) -> FilePage: ...

    async def download(self, caller: Caller, session_id: str, path: str) -> Download: ...


class Records(Protocol):
    """Small, durable texts that belong to no session, each found by its kind and name."""

    async def put(self, record: Record, *, replace: bool = True) -> Record:
        """Gives what is stored afterwards: without `replace`, perhaps an earlier record."""

    async def swap(self, record: Record, expected: str) -> bool:
        """Store it only in place of one with that value. Of several callers, one succeeds."""

    async def get(self, kind: str, name: str) -> Record | None: ...

    async def take(self, kind: str, name: str) -> Record | None:
        """Delete it. Of several callers, one gets it."""

    async def page(self, kind: str, key_id: str | None = None, after: str = "") -> list[Record]:
        """Up to 200, by name."""


class PortStream(Protocol):
    """A TCP connection. It refuses with `BadGateway` once its server or its kernel is gone."""

    async def read(self) -> bytes:
        """Empty at the end."""

    async def write(self, data: bytes) -> None:
        """Waits while the server is not reading."""


class Ports(Protocol):
    """Servers that listen on a sandbox's loopback."""

    async def allow(self, caller: Caller, session_id: str, port: int) -> None:
        """Refuses, or records that the caller is given a URL for it."""

    async def owner(self, session_id: str) -> Caller:
        """For whom a request acts, once its URL has been verified."""

    def connect(
        self, caller: Caller, session_id: str, port: int
    ) -> AbstractAsyncContextManager[PortStream]:
        """Wakes the session, and waits for no cell. It may be cancelled."""


class Commands(Protocol):
    """Shell commands: an execution in the foreground, and a process in the background."""

    async def run(
        self,
        caller: Caller,
        where: SessionChoice,
        request: CommandRequest,
        *,
        resendable: bool = False,
        counted: bool = True,
    ) -> Command:
        """Like `Service.execute`. In the background, `where` must have a `session_id`.

        In the foreground, one that is not `counted` takes no iteration.
        """

    async def get(
        self, caller: Caller, session_id: str, command_id: str, query: CommandQuery
    ) -> Command: ...

    async def stop(self, caller: Caller, session_id: str, command_id: str) -> Command: ...

    async def running(self, caller: Caller, session_id: str) -> RunningCommands: ...


class Processes(Protocol):
    """What goes on beside the cells. Each call wakes the session, unless it says otherwise."""

    async def start(self, caller: Caller, session_id: str, request: ProcessRequest) -> Process:
        """It takes one iteration."""

    async def list(self, caller: Caller, session_id: str) -> list[Process]:
        """Also those that have ended and are not forgotten yet."""

    async def read(
        self, caller: Caller, session_id: str, process_id: str, query: ProcessQuery
    ) -> ProcessOutput | None:
        """None if the session is asleep, and the query does not wake it."""

    async def control(
        self, caller: Caller, session_id: str, process_id: str, control: ProcessControl
    ) -> Process | None:
        """None if the session is asleep, and this only hangs up."""

    async def call_files(self, caller: Caller, session_id: str, call: FileCall) -> FileReply | None:
        """On the sandbox's live files. None if it is asleep, and the call does not wake it."""

    async def usage(self, caller: Caller, session_id: str) -> Usage | None:
        """None if the session is asleep."""

    async def interrupt(self, caller: Caller, session_id: str, execution_id: str) -> None:
        """Stop that cell or foreground command, and no other. It does not wait."""


class Service(Protocol):
    @property
    def commands(self) -> Commands: ...

    @property
    def processes(self) -> Processes: ...

    @property
    def access(self) -> Access: ...

    @property
    def allowances(self) -> Allowances: ...

    @property
    def history(self) -> History: ...

    @property
    def records(self) -> Records: ...

    @property
    def runs(self) -> Runs: ...

    @property
    def ports(self) -> Ports: ...

    async def languages(self) -> list[KernelInfo]:
        """Those that have a kernel."""

    async def script(self, language: str, code: str, args: list[str], limits: Limits) -> Invocation:
        """A command that compiles and runs a whole program as a run would, in such a session."""

    async def health(self) -> Health:
        """Its status is `ok` if code can run."""

    async def execute(
        self, caller: Caller, request: ExecuteRequest, *, resendable: bool = False
    ) -> Execution:
        """Gives the execution once it has finished or is waiting, or `wait_s` has passed.

        `resendable` is for clients that send a broken call again: until `delivered` is called,
        the same code for the same session gives this execution and runs nothing.
        """

    async def try_code(
        self, caller: Caller, where: SessionChoice, request: TryRequest, *, resendable: bool = False
    ) -> Try:
        """Like `execute`. Its id is an execution's, for which `execution` gives a `Try`."""

    async def delivered(self, caller: Caller, execution_id: str) -> None: ...

    async def submit(
        self, caller: Caller, session_id: str, request: Message, cell: CellRequest | None = None
    ) -> Execution:
        """Queue any shell message, for a client that follows the events.

        It is held to the session's limits and always ends in `idle`, and in a reply if it is a
        request. Only an `execute_request` that stores history makes a version.
        """

    async def execution(self, caller: Caller, execution_id: str, wait_s: float) -> Execution: ...

    async def answer_tools(
        self, caller: Caller, execution_id: str, results: ToolResults, session_id: str | None = None
    ) -> Execution:
        """Gives a waiting cell its results, and then waits as `execute` does.

        With a `session_id`, an execution of another session is absent.
        """

    async def send(self, caller: Caller, session_id: str, message: Message) -> None:
        """Pass on a control or stdin message at once. Replies arrive as events."""

    def events(self, caller: Caller, session_id: str, after: int) -> AsyncGenerator[Event, None]:
        """Each event after that number, once and in order, until `session_ended`."""

    async def secret_values(self, caller: Caller, scope: SecretScope) -> frozenset[str]:
        """All that must be redacted from those sessions. No route may return them."""

    async def create_session(self, caller: Caller, request: SessionRequest) -> Session: ...

    async def session(self, caller: Caller, session_id: str) -> Session: ...

    async def sessions(self, caller: Caller, query: SessionQuery) -> SessionPage: ...

    async def change_session(
        self, caller: Caller, session_id: str, change: SessionChange
    ) -> Session: ...

    async def end_session(
        self, caller: Caller, session_id: str, *, purge: bool, save: bool = True
    ) -> None:
        """Without `save`, it takes no last checkpoint, and a fork of it has only its files."""

    async def interrupt(self, caller: Caller, session_id: str) -> Session: ...

    async def restart(self, caller: Caller, session_id: str) -> Session: ...

    async def checkpoint(self, caller: Caller, session_id: str) -> Session:
        """Make the current version restorable, if its state is the live one."""

    async def hibernate(self, caller: Caller, session_id: str) -> Session: ...

    async def rollback(
        self, caller: Caller, session_id: str, request: RollbackRequest
    ) -> Session: ...

    async def fork(self, caller: Caller, session_id: str, request: ForkRequest) -> Session: ...

    async def forks(self, caller: Caller, session_id: str, request: ForksRequest) -> Forks:
        """All of them, or none. Only the first can take its source's place in a conversation."""

    async def upload(
        self, caller: Caller, session_id: str, path: str, chunks: AsyncIterator[bytes]
    ) -> File: ...

    async def copy_file(
        self, caller: Caller, session_id: str, path: str, source_id: str, source_path: str
    ) -> File:
        """Like `upload`, from another session, open or not. The bytes are not stored again."""

    async def delete_file(self, caller: Caller, session_id: str, path: str) -> None: ...
