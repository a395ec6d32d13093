"""Runs on one machine."""

import asyncio
import contextlib
import logging
import uuid
import weakref
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime

from kernelgate.errors import (
    Refusal,
    SandboxError,
    StorageError,
    TooLarge,
    TooManyRequests,
    Unavailable,
)
from kernelgate.kernels.program import Program
from kernelgate.kernels.runners import Runners
from kernelgate.kernels.toolchains import Toolchains
from kernelgate.schemas.executions import MAX_CODE_BYTES, MAX_WAIT_S
from kernelgate.schemas.runs import (
    MAX_ARGS_BYTES,
    MAX_STDIN_BYTES,
    Ending,
    Run,
    RunEvent,
    RunRequest,
)
from kernelgate.schemas.sessions import Caller
from kernelgate.sessions.context import Context
from kernelgate.sessions.runs import record
from kernelgate.sessions.runs.record import Filing
from kernelgate.sessions.runs.transcript import Transcript
from kernelgate.tasks import wait_briefly

_SHUTTING_DOWN = "the server is shutting down"

log = logging.getLogger(__name__)


@dataclass
class _Flight:
    """A run from its admission until its end is stored."""

    filing: Filing
    transcript: Transcript
    work: asyncio.Task[Ending] | None = None
    began: bool = False
    refusal: Refusal | None = None
    """Why the program was never started."""


class LocalRuns:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._db = context.store.db
        self._settings = context.settings.runs
        self._toolchains = Toolchains(context.languages)
        self._runners = Runners(context.settings, context.jail, context.capacity)
        self._flights: dict[str, _Flight] = {}
        self._turns = asyncio.Semaphore(self._settings.concurrency)
        self._lines = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        self._draining = False

    async def open(self) -> None:
        self._runners.open(self._context.languages, self._toolchains)

    async def drain(self) -> None:
        """Let runs finish for a while, and stop the rest."""
        self._draining = True
        await self._runners.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._context.settings.drain_s):
                await self._all_landed()
        await self.close()

    async def close(self) -> None:
        self._draining = True
        for flight in self._flights.values():
            if flight.work:
                flight.work.cancel()
        await self._all_landed()
        await self._runners.close()

    def warm(self) -> int:
        return self._runners.warm()

    async def start(self, caller: Caller, request: RunRequest) -> Run:
        program = self._program(request)
        filing = Filing(caller, request.idempotency_key, self._settings.retention_s)
        if refusal := self._refusal(caller):
            # A repeat adds no work, and its caller needs to hear of the first.
            if first := await self._db.read(record.earlier, filing):
                return await self.get(caller, first, request.wait_s)
            raise refusal
        run = Run(
            id=str(uuid.uuid4()),
            status="queued",
            language=program.toolchain.language.name,
            limits=program.limits,
            created_at=datetime.now(UTC),
        )
        # In flight before it is stored, or a repeat could take it for lost.
        flight = _Flight(filing, Transcript(run, self._settings.stream_kb << 10))
        self._flights[run.id] = flight
        admitted = self._context.tasks.start(self._admit(run, flight, program))
        answer = await self.get(caller, await asyncio.shield(admitted), request.wait_s)
        if flight.refusal and flight.transcript.finished.is_set():
            raise flight.refusal
        return answer

    async def get(self, caller: Caller, run_id: str, wait_s: float = 0) -> Run:
        if transcript := self._in_flight(caller, run_id):
            if wait_s:
                await wait_briefly(transcript.finished, min(wait_s, MAX_WAIT_S))
            return transcript.view()
        return await self._db.read(record.load, caller, run_id)

    async def events(
        self, caller: Caller, run_id: str, after: int
    ) -> AsyncGenerator[RunEvent, None]:
        if transcript := self._in_flight(caller, run_id):
            async for event in transcript.follow(after):
                yield event
        else:
            for event in await self._db.read(record.load_events, caller, run_id):
                if event.seq > after:
                    yield event

    def _in_flight(self, caller: Caller, run_id: str) -> Transcript | None:
        flight = self._flights.get(run_id)
        if flight and flight.filing.caller.key_id != caller.key_id:
            raise record.missing()
        return flight.transcript if flight else None

    def _program(self, request: RunRequest) -> Program:
        code, stdin = request.code.encode(), (request.stdin or "").encode()
        args = request.args or []
        for field, size, most in (
            ("code", len(code), MAX_CODE_BYTES),
            ("stdin", len(stdin), MAX_STDIN_BYTES),
            ("args", len("".join(args).encode()), MAX_ARGS_BYTES),
        ):
            if size > most:
                raise TooLarge(f"{field}: {size} bytes is over the limit of {most}", field=field)
        limits = self._settings.limits.resolve(request.limits, "limits.")
        return Program(self._toolchains.named(request.language), code, args, _once(stdin), limits)

    def _refusal(self, caller: Caller) -> Refusal | None:
        if self._draining:
            return Unavailable(_SHUTTING_DOWN)
        most = self._settings.unfinished_per_key
        if sum(f.filing.caller.key_id == caller.key_id for f in self._flights.values()) >= most:
            return TooManyRequests(f"this key already has {most} unfinished runs")
        return None

    async def _admit(self, run: Run, flight: _Flight, program: Program) -> str:
        run_id = None
        try:
            run_id = await self._db.write(record.admit, flight.filing, run)
            return run_id
        finally:
            if run_id == run.id:
                self._context.tasks.start(self._fly(flight, program))
            else:
                del self._flights[run.id]
                flight.transcript.finished.set()

    async def _fly(self, flight: _Flight, program: Program) -> None:
        work = flight.work = asyncio.create_task(self._work(flight, program))
        if self._draining:
            work.cancel()
        await asyncio.wait([work])
        if work.cancelled() and flight.began:
            ending = Ending(status="interrupted", message="The server shut down.")
        elif work.cancelled():
            ending = _refused(flight, Unavailable(_SHUTTING_DOWN))
        elif error := work.exception():
            log.error("a run failed", exc_info=error)
            ending = Ending(status="lost", message="The server failed; its log has the cause.")
        else:
            ending = work.result()
        transcript = flight.transcript
        run = transcript.conclude(ending)
        try:
            ran = flight.refusal is None
            await self._db.write(record.finish, flight.filing, run, transcript.events, ran=ran)
        except StorageError as error:
            log.error("the end of a run was not stored: %s", error)
        finally:
            del self._flights[run.id]
            transcript.announce(run)

    async def _work(self, flight: _Flight, program: Program) -> Ending:
        key_id, settings = flight.filing.caller.key_id, self._settings
        # Only a few of a key's runs stand in the common line, so a long queue delays no other key.
        line = self._lines.setdefault(key_id, asyncio.Semaphore(settings.concurrency))
        try:
            async with line, self._turns:
                runner = await self._runners.fresh(program.limits)
                try:
                    flight.began = True
                    flight.transcript.begin()
                    return await program.run(runner, settings, flight.transcript.add)
                finally:
                    self._context.tasks.start(runner.stop())
        except Unavailable as refusal:
            return _refused(flight, refusal)
        except SandboxError as error:
            log.error("%s", error)
            name = program.toolchain.language.name
            return _refused(flight, Unavailable(f"the server cannot start a {name} program"))

    async def _all_landed(self) -> None:
        while self._flights:
            await next(iter(self._flights.values())).transcript.finished.wait()


def _refused(flight: _Flight, refusal: Refusal) -> Ending:
    flight.refusal = refusal
    return Ending(status="lost", message=f"The program was not started: {refusal}.")


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
