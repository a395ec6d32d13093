"""The client and its sessions, for asyncio."""

import asyncio
import contextlib
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

from kernelgate.client import cells, runs
from kernelgate.client.cells import CellOptions, TryOptions
from kernelgate.client.commands import AsyncCommands
from kernelgate.client.runs import RunOptions
from kernelgate.client.streaming import AsyncStream
from kernelgate.client.tools import with_definitions
from kernelgate.client.transport import Transport
from kernelgate.errors import InvalidField, KernelgateError, NotFound
from kernelgate.schemas import sessions
from kernelgate.schemas.executions import Artifact, Execution, Version, VersionPage
from kernelgate.schemas.files import File, FilePage, check_relative
from kernelgate.schemas.ports import Port
from kernelgate.schemas.runs import Run
from kernelgate.schemas.sessions import Session as SessionInfo
from kernelgate.schemas.tries import Try

S = TypeVar("S", "AsyncSession", "AsyncForks")

Content = bytes | str | os.PathLike[str]
"""Bytes, text to store as UTF-8, or a local file to read."""

_CHUNK_BYTES = 1 << 20
_SESSIONS_PER_PAGE = 1000


class SessionOptions(TypedDict, total=False):
    limits: Mapping[str, float]
    budget: Mapping[str, float]
    conversation_id: str
    interactive: bool
    """Start from the far larger defaults that notebooks get."""
    undo: sessions.UndoMode | None
    """Which versions get a checkpoint."""
    env: Mapping[str, str] | None
    """Environment variables for its cells and commands."""
    secrets: Mapping[str, str] | None
    """Like `env`, but stored encrypted, never returned, and redacted from output."""
    share_files_with: str | None
    """The id of a session whose files it shares."""
    inherit_variables: bool
    """Whether it also begins with a copy of that session's `env` and `secrets`."""


class SessionFilters(TypedDict, total=False):
    open: bool
    """Leave out those that have ended."""
    conversation_id: str


class AsyncClient:
    """`url` and `key` default to `KERNELGATE_URL` and `KERNELGATE_TOKEN`.

    What is safe to repeat is tried again for `retry_s` seconds.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, retry_s: float = 60
    ) -> None:
        self._transport = Transport(url, key, retry_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    def session(
        self, language: str | None = None, **options: Unpack[SessionOptions]
    ) -> "Opening[AsyncSession]":
        """A new session. Leaving its `with` block ends it."""
        return _create(self._transport, "/v1/sessions", {"language": language, **options})

    async def run(
        self, code: str, language: str | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """Run a whole program, in no session, to its end. One that fails raises nothing here."""
        return await runs.run(self._transport, code, language, options)

    async def get_run(self, run_id: str) -> Run:
        """An earlier run, once it has ended."""
        return await runs.finish(self._transport, run_id)

    async def sessions(self, **filters: Unpack[SessionFilters]) -> list[SessionInfo]:
        """All of the key's that match, newest first. It wakes none."""
        found: list[SessionInfo] = []
        query: dict[str, Any] = {**filters, "limit": _SESSIONS_PER_PAGE}
        while True:
            reply = await self._transport.request("GET", "/v1/sessions", query=query)
            page = sessions.SessionPage.model_validate_json(reply)
            found += page.sessions
            if page.next is None:
                return found
            query["after"] = page.next

    def attach(self, session_id: str) -> "Opening[AsyncSession]":
        """A session that exists. Leaving its `with` block leaves it running."""

        async def find() -> AsyncSession:
            session = AsyncSession(self._transport, session_id, owned=False)
            await session.info()
            return session

        return Opening(find)


class Opening(Generic[S]):
    """A session to be, or several: await it, or enter it with `async with`."""

    def __init__(self, open_session: Callable[[], Awaitable[S]]) -> None:
        self._open: Callable[[], Awaitable[S]] = open_session

    def __await__(self) -> Generator[Any, None, S]:
        return self._open().__await__()

    async def __aenter__(self) -> S:
        self._session: S = await self
        return self._session

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._session.__aexit__(kind)


class AsyncForks(list["AsyncSession"]):
    """Leaving its `async with` block ends them all."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        async with contextlib.AsyncExitStack() as each:
            for fork in self:
                each.push_async_callback(fork.__aexit__, kind)


class AsyncSession:
    def __init__(self, transport: Transport, session_id: str, *, owned: bool) -> None:
        self.id = session_id
        self.replayed: list[int] = []
        """If `fork` or `forks` gave it: the versions that ran again to make it."""
        self.differed: list[int] = []
        """Those of them whose output or files came out otherwise."""
        self.warnings: list[str] = []
        """About the call that made it."""
        self._transport = transport
        self._path = f"/v1/sessions/{quote(session_id, safe='')}"
        self._owned = owned
        self.commands = AsyncCommands(transport, self._path)
        """Shell commands and terminals in its sandbox."""

    def __repr__(self) -> str:
        return f"<AsyncSession {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        if self._owned:
            # A failure to end it must not hide the error that left the block.
            with contextlib.suppress(KernelgateError if kind else NotFound):
                await self.end()

    async def run(self, code: str, **options: Unpack[CellOptions]) -> Execution:
        """Run a cell to its end, however long it takes. Code that fails raises nothing here."""
        cell, toolbox = with_definitions({"code": code, "session_id": self.id, **options})
        sent = await cells.send(self._transport, cell, cells.WAIT_S)
        return await (toolbox.serve if toolbox else cells.finish)(self._transport, sent)

    def stream(self, code: str, **options: Unpack[CellOptions]) -> AsyncStream:
        """Run a cell, and iterate over its events as they happen."""
        cell = {"code": code, "session_id": self.id, **options}
        return AsyncStream(self._transport, self._path, cell)

    async def try_code(self, candidates: Sequence[str], **options: Unpack[TryOptions]) -> Try:
        """Run each candidate from the same state, and keep the first that passes."""
        if isinstance(candidates, str):
            raise InvalidField("candidates", "must be a list of cells, not one string")
        request = {"candidates": list(candidates), **options}
        sent = await cells.send_try(self._transport, self._path, request)
        return await cells.finish(self._transport, sent)

    async def upload(self, path: str, content: Content) -> File:
        """Store a file at that path in the working directory."""
        route = self._file_route(path)
        if isinstance(content, os.PathLike):
            with await asyncio.to_thread(Path(content).open, "rb") as source:
                reply = await self._transport.request("PUT", route, content=_chunks(source.read))
        else:
            data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
            reply = await self._transport.request("PUT", route, content=data)
        return File.model_validate_json(reply)

    async def download(self, source: str | Artifact) -> bytes:
        """A file of the working directory, or an execution's artifact."""
        return await self._transport.request("GET", self._source_route(source))

    async def save(self, source: str | Artifact, to: str | os.PathLike[str]) -> None:
        """Download to a local file, which is replaced only once all of it has arrived."""
        partial = Path(to).with_name(f".{uuid.uuid4().hex}.part")
        try:
            async with self._transport.download(self._source_route(source)) as chunks:
                with await asyncio.to_thread(partial.open, "wb") as sink:
                    async for chunk in chunks:
                        await asyncio.to_thread(sink.write, chunk)
            await asyncio.to_thread(partial.replace, to)
        finally:
            await asyncio.to_thread(partial.unlink, missing_ok=True)

    async def files(self) -> list[File]:
        page = FilePage.model_validate_json(await self._get("/files"))
        found = page.files
        while page.next is not None:
            page = FilePage.model_validate_json(await self._get("/files", after=page.next))
            found += page.files
        return found

    async def delete(self, path: str) -> None:
        """Delete a file, or a folder with all that is in it."""
        await self._transport.request("DELETE", self._file_route(path))

    async def versions(self, snippet: str | None = None) -> list[Version]:
        """All of them, or those of one snippet, oldest first."""
        found: list[Version] = []
        after: int | None = 0
        while after is not None:
            reply = await self._get("/versions", snippet=snippet, after=after)
            page = VersionPage.model_validate_json(reply)
            found += page.versions
            after = page.next
        return found

    async def rollback(
        self, version: int, *, replay: bool = False, before: bool = False
    ) -> sessions.Session:
        """Return variables and files to how they were after that version, or just before it."""
        return await self._post("/rollback", version=version, replay=replay, before=before or None)

    def fork(
        self,
        version: int | None = None,
        *,
        replay: bool = False,
        budget: Mapping[str, float] | None = None,
        before: bool = False,
        continue_conversation: bool | None = None,
        share_files_with: str | None = None,
        reseed: bool | None = None,
    ) -> Opening["AsyncSession"]:
        """An independent session from that version, by default the current one."""
        body = _fork_body(version, replay, budget, before, continue_conversation, share_files_with)
        return _create(self._transport, f"{self._path}/fork", {**body, "reseed": reseed})

    def forks(
        self,
        count: int,
        version: int | None = None,
        *,
        replay: bool = False,
        budget: Mapping[str, float] | None = None,
        before: bool = False,
        continue_conversation: bool | None = None,
        share_files_with: str | None = None,
        reseed: bool | None = None,
    ) -> Opening[AsyncForks]:
        """That many forks of one version, or none. Unless `reseed` is false, each is reseeded."""
        body = {
            "count": count,
            "reseed": reseed,
            **_fork_body(version, replay, budget, before, continue_conversation, share_files_with),
        }

        async def create() -> AsyncForks:
            reply = await self._transport.request("POST", f"{self._path}/forks", body=body)
            made = sessions.Forks.model_validate_json(reply).sessions
            return AsyncForks(_owned(self._transport, each) for each in made)

        return Opening(create)

    async def change(
        self,
        *,
        limits: Mapping[str, float] | None = None,
        budget: Mapping[str, float] | None = None,
        undo: sessions.UndoMode | None = None,
        env: Mapping[str, str | None] | None = None,
        secrets: Mapping[str, str | None] | None = None,
    ) -> sessions.Session:
        """What is not given stays as it is. In `env` and `secrets`, None removes a name."""
        body = {"limits": limits, "budget": budget, "undo": undo, "env": env, "secrets": secrets}
        reply = await self._transport.request("PATCH", self._path, body=body)
        return sessions.Session.model_validate_json(reply)

    async def info(self) -> sessions.Session:
        """Its state, version and limits, and what is left of its budget."""
        return sessions.Session.model_validate_json(await self._get(""))

    async def open_port(self, port: int, *, lifetime_s: float | None = None) -> Port:
        """A signed, expiring URL for an HTTP or websocket server inside the sandbox."""
        body = {"port": port, "lifetime_s": lifetime_s}
        reply = await self._transport.request("POST", f"{self._path}/ports", body=body)
        return Port.model_validate_json(reply)

    async def interrupt(self) -> sessions.Session:
        return await self._post("/interrupt")

    async def restart(self) -> sessions.Session:
        return await self._post("/restart")

    async def hibernate(self) -> sessions.Session:
        return await self._post("/hibernate")

    async def end(self, *, purge: bool = False) -> None:
        """Its history stays readable, unless it is purged."""
        await self._transport.request("DELETE", self._path, query={"purge": purge})

    async def _get(self, tail: str, **query: object) -> bytes:
        return await self._transport.request("GET", self._path + tail, query=query)

    async def _post(self, tail: str, **body: object) -> sessions.Session:
        reply = await self._transport.request("POST", self._path + tail, body=body)
        return sessions.Session.model_validate_json(reply)

    def _file_route(self, path: str) -> str:
        """Checked here too: an HTTP client resolves `..`, and would reach another route."""
        try:
            return f"{self._path}/files/{quote(check_relative(path))}"
        except ValueError as error:
            raise InvalidField("path", str(error)) from None

    def _source_route(self, source: str | Artifact) -> str:
        if isinstance(source, str):
            return self._file_route(source)
        # Its link may have expired or name a public address, and the key needs neither.
        return "/v1/executions/" + source.url.partition("?")[0].rpartition("/v1/executions/")[2]


def _create(transport: Transport, path: str, body: dict[str, Any]) -> Opening[AsyncSession]:
    async def create() -> AsyncSession:
        reply = await transport.request("POST", path, body=body)
        return _owned(transport, sessions.Session.model_validate_json(reply))

    return Opening(create)


def _owned(transport: Transport, made: sessions.Session) -> AsyncSession:
    session = AsyncSession(transport, made.id, owned=True)
    session.replayed, session.differed = made.replayed, made.differed
    session.warnings = made.warnings
    return session


def _fork_body(
    version: int | None,
    replay: bool,
    budget: Mapping[str, float] | None,
    before: bool,
    continue_conversation: bool | None,
    share_files_with: str | None,
) -> dict[str, Any]:
    """What is None is not sent. An older server refuses `before`, even if it is false."""
    body = {"version": version, "replay": replay, "budget": budget, "before": before or None}
    return {
        **body,
        "continue_conversation": continue_conversation,
        "share_files_with": share_files_with,
    }


async def _chunks(read: Callable[[int], bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(read, _CHUNK_BYTES):
        yield chunk
