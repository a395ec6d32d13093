"""The client and its sessions, for code that blocks.

Each call runs its asyncio twin on the client's own thread. So it works from any thread, and
inside a notebook, whose event loop is already running.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from typing import Self, TypeVar, Unpack

from kernelgate.client.asynchronous import (
    AsyncClient,
    AsyncSession,
    Content,
    SessionFilters,
    SessionOptions,
)
from kernelgate.client.cells import CellOptions, TryOptions
from kernelgate.client.commands import AsyncCommands, BackgroundOptions, CommandOptions
from kernelgate.client.runs import RunOptions
from kernelgate.client.streaming import AsyncStream, Event
from kernelgate.client.terminal import AsyncTerminal
from kernelgate.errors import KernelgateError
from kernelgate.schemas import sessions
from kernelgate.schemas.commands import Command, RunningCommand
from kernelgate.schemas.executions import Artifact, Execution, Version
from kernelgate.schemas.files import File
from kernelgate.schemas.ports import Port
from kernelgate.schemas.runs import Run
from kernelgate.schemas.sessions import Session as SessionInfo
from kernelgate.schemas.tries import Try

T = TypeVar("T")


class _Loop:
    def __init__(self) -> None:
        self.closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="kernelgate", daemon=True)
        self._thread.start()

    def wait(self, work: Awaitable[T]) -> T:
        async def awaited() -> T:
            return await work

        if self.closed:
            if asyncio.iscoroutine(work):
                work.close()
            raise KernelgateError("the client is closed")
        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        self.closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _serve(self) -> None:
        # On its way out, the runner cancels what is left and closes abandoned streams.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()


class Client:
    """`url` and `key` default to `KERNELGATE_URL` and `KERNELGATE_TOKEN`.

    What is safe to repeat is tried again for `retry_s` seconds.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, retry_s: float = 60
    ) -> None:
        self._twin = AsyncClient(url, key, retry_s=retry_s)
        self._loop = _Loop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._loop.closed:
            self._loop.wait(self._twin.close())
            self._loop.close()

    def session(self, language: str | None = None, **options: Unpack[SessionOptions]) -> "Session":
        """A new session. Leaving its `with` block ends it."""
        return Session(self._loop, self._loop.wait(self._twin.session(language, **options)))

    def run(self, code: str, language: str | None = None, **options: Unpack[RunOptions]) -> Run:
        """Run a whole program, in no session, to its end. One that fails raises nothing here."""
        return self._loop.wait(self._twin.run(code, language, **options))

    def get_run(self, run_id: str) -> Run:
        """An earlier run, once it has ended."""
        return self._loop.wait(self._twin.get_run(run_id))

    def sessions(self, **filters: Unpack[SessionFilters]) -> list[SessionInfo]:
        """All of the key's that match, newest first. It wakes none."""
        return self._loop.wait(self._twin.sessions(**filters))

    def attach(self, session_id: str) -> "Session":
        """A session that exists. Leaving its `with` block leaves it running."""
        return Session(self._loop, self._loop.wait(self._twin.attach(session_id)))


class Stream:
    """The cell is sent when iteration begins, and runs on if iteration is abandoned."""

    def __init__(self, loop: _Loop, twin: AsyncStream) -> None:
        self._loop = loop
        self._twin = twin

    @property
    def execution(self) -> Execution:
        """Complete once the last event has been read."""
        return self._twin.execution

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        try:
            return self._loop.wait(self._twin.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        self._loop.wait(self._twin.aclose())


class Terminal:
    """Leaving its `with` block hangs the shell up."""

    def __init__(self, loop: _Loop, twin: AsyncTerminal) -> None:
        self._wait = loop.wait
        self._twin = twin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    @property
    def exit_code(self) -> int | None:
        """The shell's, once all of its output has been read."""
        return self._twin.exit_code

    def read(self, timeout_s: float | None = None) -> bytes:
        """Waits for the next output, or raises `TimeoutError`. `b""` means the shell has exited."""
        return self._wait(self._twin.read(timeout_s))

    def write(self, keys: str | bytes) -> None:
        """A newline is Enter, and the byte 3 is Ctrl-C."""
        self._wait(self._twin.write(keys))

    def resize(self, cols: int, rows: int) -> None:
        self._wait(self._twin.resize(cols, rows))

    def close(self) -> None:
        self._wait(self._twin.close())


class Commands:
    def __init__(self, loop: _Loop, twin: AsyncCommands) -> None:
        self._loop = loop
        self._wait = loop.wait
        self._twin = twin

    def run(self, command: str, **options: Unpack[CommandOptions]) -> Command:
        """Run it in its turn, as a version, to its end. One that fails raises nothing here."""
        return self._wait(self._twin.run(command, **options))

    def stream(self, command: str, **options: Unpack[CommandOptions]) -> Stream:
        """Like `run`, but iterate over its events as they happen."""
        return Stream(self._loop, self._twin.stream(command, **options))

    def start(self, command: str, **options: Unpack[BackgroundOptions]) -> Command:
        """Start it in the background, where it runs beside the cells and makes no version."""
        return self._wait(self._twin.start(command, **options))

    def get(
        self, command_id: str, *, offset: int | None = None, wait_s: float | None = None
    ) -> Command:
        """Its output so far. With an earlier reply's `next_offset`, only what is newer."""
        return self._wait(self._twin.get(command_id, offset=offset, wait_s=wait_s))

    def wait(self, command_id: str, *, offset: int | None = None) -> Command:
        """Gives it once it has ended, however long that takes."""
        return self._wait(self._twin.wait(command_id, offset=offset))

    def stop(self, command_id: str) -> Command:
        """Stop it and all that it has started."""
        return self._wait(self._twin.stop(command_id))

    def running(self) -> list[RunningCommand]:
        """The commands and terminals that have not ended."""
        return self._wait(self._twin.running())

    def terminal(self, cols: int = 80, rows: int = 24) -> Terminal:
        """An interactive bash on a pty."""
        return Terminal(self._loop, self._wait(self._twin.terminal(cols, rows)))


class Forks(list["Session"]):
    """Leaving its `with` block ends them all."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.ExitStack() as each:
            for fork in self:
                each.callback(fork.__exit__, kind)


class Session:
    def __init__(self, loop: _Loop, twin: AsyncSession) -> None:
        self.id = twin.id
        self.replayed = twin.replayed
        """If `fork` or `forks` gave it: the versions that ran again to make it."""
        self.differed = twin.differed
        """Those of them whose output or files came out otherwise."""
        self.warnings = twin.warnings
        """About the call that made it."""
        self.commands = Commands(loop, twin.commands)
        """Shell commands and terminals in its sandbox."""
        self._loop = loop
        self._wait = loop.wait
        self._twin = twin

    def __repr__(self) -> str:
        return f"<Session {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._wait(self._twin.__aexit__(kind))

    def run(self, code: str, **options: Unpack[CellOptions]) -> Execution:
        """Run a cell to its end, however long it takes. Code that fails raises nothing here."""
        return self._wait(self._twin.run(code, **options))

    def stream(self, code: str, **options: Unpack[CellOptions]) -> Stream:
        """Run a cell, and iterate over its events as they happen."""
        return Stream(self._loop, self._twin.stream(code, **options))

    def try_code(self, candidates: Sequence[str], **options: Unpack[TryOptions]) -> Try:
        """Run each candidate from the same state, and keep the first that passes."""
        return self._wait(self._twin.try_code(candidates, **options))

    def upload(self, path: str, content: Content) -> File:
        """Store a file at that path in the working directory."""
        return self._wait(self._twin.upload(path, content))

    def download(self, source: str | Artifact) -> bytes:
        """A file of the working directory, or an execution's artifact."""
        return self._wait(self._twin.download(source))

    def save(self, source: str | Artifact, to: str | os.PathLike[str]) -> None:
        """Download to a local file, which is replaced only once all of it has arrived."""
        self._wait(self._twin.save(source, to))

    def files(self) -> list[File]:
        return self._wait(self._twin.files())

    def delete(self, path: str) -> None:
        """Delete a file, or a folder with all that is in it."""
        self._wait(self._twin.delete(path))

    def versions(self, snippet: str | None = None) -> list[Version]:
        """All of them, or those of one snippet, oldest first."""
        return self._wait(self._twin.versions(snippet))

    def rollback(
        self, version: int, *, replay: bool = False, before: bool = False
    ) -> sessions.Session:
        """Return variables and files to how they were after that version, or just before it."""
        return self._wait(self._twin.rollback(version, replay=replay, before=before))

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
    ) -> "Session":
        """An independent session from that version, by default the current one."""
        opening = self._twin.fork(
            version,
            replay=replay,
            budget=budget,
            before=before,
            continue_conversation=continue_conversation,
            share_files_with=share_files_with,
            reseed=reseed,
        )
        return Session(self._loop, self._wait(opening))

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
    ) -> Forks:
        """That many forks of one version, or none. Unless `reseed` is false, each is reseeded."""
        opening = self._twin.forks(
            count,
            version,
            replay=replay,
            budget=budget,
            before=before,
            continue_conversation=continue_conversation,
            share_files_with=share_files_with,
            reseed=reseed,
        )
        return Forks(Session(self._loop, each) for each in self._wait(opening))

    def change(
        self,
        *,
        limits: Mapping[str, float] | None = None,
        budget: Mapping[str, float] | None = None,
        undo: sessions.UndoMode | None = None,
        env: Mapping[str, str | None] | None = None,
        secrets: Mapping[str, str | None] | None = None,
    ) -> sessions.Session:
        """What is not given stays as it is. In `env` and `secrets`, None removes a name."""
        change = self._twin.change(
            limits=limits, budget=budget, undo=undo, env=env, secrets=secrets
        )
        return self._wait(change)

    def info(self) -> sessions.Session:
        """Its state, version and limits, and what is left of its budget."""
        return self._wait(self._twin.info())

    def open_port(self, port: int, *, lifetime_s: float | None = None) -> Port:
        """A signed, expiring URL for an HTTP or websocket server inside the sandbox."""
        return self._wait(self._twin.open_port(port, lifetime_s=lifetime_s))

    def interrupt(self) -> sessions.Session:
        return self._wait(self._twin.interrupt())

    def restart(self) -> sessions.Session:
        return self._wait(self._twin.restart())

    def hibernate(self) -> sessions.Session:
        return self._wait(self._twin.hibernate())

    def end(self, *, purge: bool = False) -> None:
        """Its history stays readable, unless it is purged."""
        self._wait(self._twin.end(purge=purge))
