"""A session's background commands, terminals and file calls. None waits for the session's turn.

Each request to the relay holds the workspace's lock, as a checkpoint and a change of kernel do. So
none is lost in a kernel that has been saved for the last time.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.errors import Conflict, NeedsRestart, SandboxError, Unavailable
from kernelgate.guest.commands import MAX_RUNNING
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.processes import InputFull, too_many
from kernelgate.schemas.commands import (
    Process,
    ProcessControl,
    ProcessOutput,
    ProcessQuery,
    ProcessRequest,
    Usage,
)
from kernelgate.schemas.executions import MAX_WAIT_S
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.sessions.commands import CommandLoop
from kernelgate.sessions.lifecycle import Lifecycle
from kernelgate.sessions.parts import Parts
from kernelgate.sessions.queue import WorkQueue
from kernelgate.sessions.state import Phase
from kernelgate.store import sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.tasks import wait_briefly

_LOOK_AGAIN_S = 0.05
_KERNEL_CHECK_S = 0.25
_WAIT_FOR_KERNEL_S = 25
_WAIT_FOR_ROOM_S = 10
_FIRST_SCAN_S, _LAST_SCAN_S = 1, 16


class Asleep(Exception):
    """The session has no kernel, and the caller did not want it woken."""


class SessionProcesses:
    def __init__(
        self, parts: Parts, key_id: str, life: Lifecycle, loop: CommandLoop, queue: WorkQueue
    ) -> None:
        self.used_at = -math.inf
        self._parts = parts
        self._key_id = key_id
        self._life = life
        self._loop = loop
        self._queue = queue
        self._scan_at = math.inf
        self._scan_gap_s: float = _FIRST_SCAN_S

    async def start(
        self,
        process_id: str,
        request: ProcessRequest,
        begin: Callable[[Connection], BudgetRecord | None],
    ) -> Process | None:
        """`begin` commits before the sandbox hears of it. If that gives None, nothing starts."""
        await self._catch_up()
        async with self._kernel(lasting=True) as kernel:
            await kernel.processes.require()
            if kernel.processes.active >= MAX_RUNNING:
                raise too_many()
            self._life.on_process()
            if (budget := await self._parts.journal.commit(begin)) is None:
                return None
            self._parts.meter.budget = budget
            return await kernel.processes.start(process_id, request)

    async def list(self) -> list[Process]:
        async with self._kernel() as kernel:
            return await kernel.processes.list()

    async def read(self, process_id: str, query: ProcessQuery) -> ProcessOutput | None:
        """None if the sandbox has no such process."""
        deadline, wake = time.monotonic() + min(query.wait_s, MAX_WAIT_S), query.wake
        any_output = query.until == "output"
        while True:
            async with self._kernel(wake=wake) as kernel:
                processes, last = kernel.processes, time.monotonic() >= deadline
                news = processes.news
                offset = query.offset if any_output or last else None
                awaited, secrets = any_output and not last, kernel.secrets
                found = await processes.read(process_id, offset, secrets, awaited=awaited)
                if found and offset is None and found.process.status != "running":
                    found = await processes.read(process_id, query.offset, secrets, awaited=False)
            if found is None:
                return None
            ended = found.process.status != "running"
            if last or ended or (any_output and found.next_offset != query.offset):
                break
            while not await wait_briefly(news, min(_KERNEL_CHECK_S, deadline - time.monotonic())):
                if wake:
                    self.used_at = time.monotonic()
                if self._queue.closed:
                    raise self._queue.closed
                if self._life.kernel is not kernel or not kernel.alive:
                    break
                if time.monotonic() >= deadline:
                    break
        if found.chunks:
            self.used_at = time.monotonic()
        if (ended and kernel.processes.changed) or query.files:
            await self._scan_between_cells()
        return found

    async def control(self, process_id: str, control: ProcessControl) -> Process | None:
        """Input waits a while for a command that is behind in reading it."""
        deadline = time.monotonic() + _WAIT_FOR_ROOM_S
        wake = control not in (ProcessControl(hang_up=True), ProcessControl(stop_pacing=True))
        while True:
            try:
                async with self._kernel(wake=wake) as kernel:
                    if found := await kernel.processes.control(process_id, control):
                        self._life.on_process()
                        self._scan_soon()
                    return found
            except InputFull:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_LOOK_AGAIN_S)

    async def call_files(self, call: FileCall) -> FileReply:
        """A change is stored before the reply, or else with those of the cell that is running.

        A write is stored soon after, since a file may take hundreds of them.
        """
        if call.wake and not call.offset:
            await self._catch_up()
        async with self._kernel(wake=call.wake, lasting=call.changes_files) as kernel:
            if call.changes_files or call.action == "watch":
                self._life.on_process()
            if (reply := await kernel.files.call(call)) is None:
                raise NeedsRestart("restart the session: its kernel is from an older release")
        if call.action == "write":
            self._scan_soon()
        elif call.changes_files:
            await self._scan_between_cells()
        return reply

    async def usage(self) -> Usage:
        # The sample takes a while, and cells must not wait for the workspace's lock meanwhile.
        cpus = await sampled.processes.sample_cpus() if (sampled := self._life.kernel) else 0
        async with self._kernel(wake=False) as kernel:
            return await kernel.processes.usage(cpus)

    def poll(self, kernel: Kernel) -> None:
        """Read the files now and then, and less often the longer that nobody touches a command.

        Precondition: the session is free.
        """
        if kernel.processes.changed:
            self._scan_soon()
        if time.monotonic() >= self._scan_at:
            self._loop.add(self._scan)

    async def _catch_up(self) -> None:
        session = await self._parts.context.store.db.read(sessions.get, self._parts.session_id)
        if self._life.behind(session) and not self._queue:
            await self._loop.run(lambda: self._life.catch_up(session))

    def _scan_soon(self) -> None:
        self._scan_gap_s = _FIRST_SCAN_S
        self._scan_at = min(self._scan_at, time.monotonic() + _FIRST_SCAN_S)

    async def _scan_between_cells(self) -> None:
        """A cell reads the files as it ends, and must find its own changes among them."""
        if not self._queue:
            await self._loop.run(self._scan)

    async def _scan(self) -> None:
        self._scan_at = math.inf
        if (kernel := self._life.kernel) is None or self._life.state.ended:
            return
        kernel.processes.changed, began = False, time.monotonic()
        await self._life.store_files()
        await self._parts.journal.try_flush()
        if kernel.processes.active:
            # A large folder takes long to read, and that time is the session's own.
            now = time.monotonic()
            self._scan_at = now + max(self._scan_gap_s, 20 * (now - began))
            self._scan_gap_s = min(2 * self._scan_gap_s, _LAST_SCAN_S)

    @contextlib.asynccontextmanager
    async def _kernel(self, *, wake: bool = True, lasting: bool = False) -> AsyncIterator[Kernel]:
        """A `lasting` one is not about to be replaced by a rollback or a try."""
        while True:
            if wake:
                self.used_at = time.monotonic()
            async with self._parts.files.locked():
                if kernel := self._usable(lasting):
                    try:
                        yield kernel
                    except SandboxError as error:
                        raise Unavailable(f"the session's sandbox stopped: {error}") from error
                    return
            if not wake:
                raise Asleep
            await self._wake(lasting)

    def _usable(self, lasting: bool) -> Kernel | None:
        kernel, state = self._life.kernel, self._life.state
        replaying = state.phase is Phase.REPLAYING and not lasting
        return kernel if kernel and kernel.alive and (state.reachable or replaying) else None

    async def _wake(self, lasting: bool) -> None:
        """A cell that is ahead in the queue may wake it first, and is then not waited for."""

        async def wake() -> None:
            if wanted:
                await self._life.wake()

        if self._queue.closed:
            raise self._queue.closed
        context = self._parts.context
        await context.store.db.read(quotas.may_run, self._key_id, context.settings)
        wanted, deadline = True, time.monotonic() + _WAIT_FOR_KERNEL_S
        waking = self._loop.add(wake)
        try:
            while not (await asyncio.wait([waking], timeout=_LOOK_AGAIN_S))[0]:
                if self._usable(lasting):
                    return
                if time.monotonic() > deadline and self._life.state.phase is Phase.REPLAYING:
                    raise Conflict("the session is in a try or a replay. Wait, or interrupt it")
            waking.result()
        finally:
            wanted = False
