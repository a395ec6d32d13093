"""Runs on one machine."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from kernelgate import metrics
from kernelgate.accounts import quotas
from kernelgate.errors import (
    Refusal,
    SandboxError,
    StorageError,
    TooManyRequests,
    Unavailable,
)
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.runs import intake, record
from kernelgate.runs.program import Program
from kernelgate.runs.record import Filing
from kernelgate.runs.runners import Runners
from kernelgate.runs.toolchains import Toolchains
from kernelgate.runs.transcript import Transcript
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.executions import MAX_WAIT_S
from kernelgate.schemas.runs import (
    Ending,
    Run,
    RunEvent,
    RunRequest,
)
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import keys
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks, wait_briefly

_SHUTTING_DOWN = "the server is shutting down"
_KEY_CHECK_S = 1

log = logging.getLogger(__name__)


@dataclass
class _Flight:
    """A run from its admission until its end is stored."""

    id: str
    filing: Filing
    transcript: Transcript
    work: asyncio.Task[Ending] | None = None
    began: bool = False
    refusal: Refusal | None = None
    """Why the program was never started."""


class LocalRuns:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        jail: Jail,
        languages: Languages,
        capacity: Capacity,
        tasks: Tasks,
    ) -> None:
        self._settings = settings
        self._db = store.db
        self._lease = store.lease
        self._languages = languages
        self._tasks = tasks
        self._toolchains = Toolchains(languages)
        self._runners = Runners(settings, jail, capacity, self._toolchains)
        self._flights: dict[str, _Flight] = {}
        self._turns = asyncio.Semaphore(self._settings.runs.concurrency)
        self._lines = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        self._draining = False

    async def open(self) -> None:
        self._runners.open(self._languages)

    async def drain(self) -> None:
        """Let runs finish for a while, and stop the rest."""
        self._draining = True
        await self._runners.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_s):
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

    def queued(self) -> int:
        return sum(not flight.began for flight in self._flights.values())

    def has_room(self) -> bool:
        return not self._draining and len(self._flights) < self._settings.runs.concurrency

    def take(self, filing: Filing, run: Run, request: RunRequest) -> asyncio.Task[None]:
        """Carry out a run that a cluster's gateway has admitted."""
        flight = self._flights[run.id] = self._flight(filing, run)
        return self._tasks.start(self._fly(flight, self._program(run, request)))

    async def start(self, caller: Caller, request: RunRequest) -> Run:
        filing = Filing(caller, request.idempotency_key, self._settings)
        run = await intake.draft(self._db, self._toolchains, filing, request)
        if refusal := self._refusal(caller):
            # A repeat adds no work, and its caller needs to hear of the first.
            if first := await self._db.read(record.earlier, filing):
                return await self.get(caller, first, request.wait_s)
            raise refusal
        # In flight before it is stored, or a repeat could take it for lost.
        flight = self._flights[run.id] = self._flight(filing, run)
        admitted = asyncio.create_task(self._admit(run, flight, request))
        answer = await self.get(caller, await asyncio.shield(admitted), request.wait_s)
        if flight.refusal and flight.transcript.finished.is_set():
            raise flight.refusal
        return answer

    async def get(self, caller: Caller, run_id: str, wait_s: float = 0) -> Run:
        if transcript := self.in_flight(caller, run_id):
            if wait_s:
                await wait_briefly(transcript.finished, min(wait_s, MAX_WAIT_S))
            return transcript.view()
        return await self._db.read(record.load_landed, caller, run_id)

    async def events(
        self, caller: Caller, run_id: str, after: int
    ) -> AsyncGenerator[RunEvent, None]:
        if transcript := self.in_flight(caller, run_id):
            async for event in transcript.follow(after):
                yield event
        else:
            for event in await self._db.read(record.load_events, caller, run_id):
                if event.seq > after:
                    yield event

    def in_flight(self, caller: Caller, run_id: str) -> Transcript | None:
        flight = self._flights.get(run_id)
        if flight and flight.filing.caller.key_id != caller.key_id:
            raise record.missing()
        return flight.transcript if flight else None

    def _flight(self, filing: Filing, run: Run) -> _Flight:
        return _Flight(run.id, filing, Transcript(run, self._settings.runs.stream_kb << 10))

    def _program(self, run: Run, request: RunRequest) -> Program:
        toolchain, stdin = self._toolchains.named(run.language), (request.stdin or "").encode()
        return Program(
            toolchain, request.code.encode(), request.args or [], _once(stdin), run.limits
        )

    def _refusal(self, caller: Caller) -> Refusal | None:
        if self._draining:
            return Unavailable(_SHUTTING_DOWN)
        most = self._settings.runs.unfinished_per_key
        if sum(f.filing.caller.key_id == caller.key_id for f in self._flights.values()) >= most:
            return TooManyRequests(f"this key already has {most} unfinished runs")
        return None

    async def _admit(self, run: Run, flight: _Flight, request: RunRequest) -> str:
        run_id = None
        try:
            run_id = await self._db.write(record.admit, flight.filing, run, request.code)
            return run_id
        finally:
            if run_id == run.id:
                self._tasks.start(self._fly(flight, self._program(run, request)))
            else:
                del self._flights[run.id]
                flight.transcript.finished.set()

    async def _fly(self, flight: _Flight, program: Program) -> None:
        work = flight.work = asyncio.create_task(self._work(flight, program))
        if self._draining:
            work.cancel()
        barred = await self._supervise(flight, work)
        if work.cancelled() and flight.began:
            why = f"The run was stopped: {barred}." if barred else "The server shut down."
            ending = Ending(status="interrupted", message=why)
        elif work.cancelled():
            ending = _refused(flight, Unavailable(_SHUTTING_DOWN))
        elif error := work.exception():
            log.error("a run failed", exc_info=error)
            ending = Ending(status="lost", message="The server failed; its log has the cause.")
        else:
            ending = work.result()
        transcript = flight.transcript
        run = transcript.conclude(ending)
        metrics.ended("run", run.status, run.duration_ms)
        try:
            ran = flight.refusal is None
            await self._db.write(record.finish, flight.filing, run, transcript.events, ran=ran)
        except StorageError as error:
            log.error("the end of a run was not stored: %s", error)
        finally:
            del self._flights[run.id]
            transcript.announce(run)

    async def _supervise(self, flight: _Flight, work: asyncio.Task[Ending]) -> Refusal | None:
        """Waits for the work, and stops it if its key is suspended or revoked meanwhile."""
        while not (await asyncio.wait([work], timeout=_KEY_CHECK_S))[0]:
            try:
                if flight.began:
                    quotas.check_key(await self._db.read(keys.get, flight.filing.caller.key_id))
            except StorageError as error:
                log.error("a run's key was not checked: %s", error)
            except Refusal as barred:
                work.cancel()
                await asyncio.wait([work])
                return barred
        return None

    async def _work(self, flight: _Flight, program: Program) -> Ending:
        key_id, settings = flight.filing.caller.key_id, self._settings.runs
        # Only a few of a key's runs stand in the common line, so a long queue delays no other key.
        line = self._lines.setdefault(key_id, asyncio.Semaphore(settings.concurrency))
        try:
            async with line, self._turns:
                policy = await self._db.read(quotas.may_run, key_id, self._settings)
                async with self._runners.lend(key_id, program.limits, policy.jail_profile) as loan:
                    await self._lease.start_run(self._db, flight.id)
                    flight.began = True
                    flight.transcript.begin()
                    ending = await program.run(loan.runner, settings, flight.transcript.add)
                    loan.reusable = not flight.transcript.flooded
                    return ending
        except Refusal as refusal:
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
