"""Runs on one machine."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator
from functools import partial

from sqlalchemy import Connection

from kernelgate import metrics
from kernelgate.accounts import quotas
from kernelgate.errors import (
    Refusal,
    SandboxError,
    StorageError,
    Unavailable,
)
from kernelgate.fairness import FairQueue, current_key
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.runs import intake, record
from kernelgate.runs.active import ActiveRun
from kernelgate.runs.files import beside_source
from kernelgate.runs.judge import CaseInput, Judge
from kernelgate.runs.program import Program
from kernelgate.runs.record import Submission
from kernelgate.runs.runner_pool import RunnerPool
from kernelgate.runs.toolchains import Toolchains
from kernelgate.runs.transcript import Transcript
from kernelgate.sandbox.jail import Jail
from kernelgate.schemas.executions import MAX_WAIT_S
from kernelgate.schemas.runs import (
    Run,
    RunEnding,
    RunEvent,
    RunRequest,
)
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import keys
from kernelgate.store.journal import Journal
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks, wait_briefly

_SHUTTING_DOWN = "the server is shutting down"
_FAILED = "The server failed; its log has the cause."
_KEY_CHECK_S = 1

log = logging.getLogger(__name__)


class LocalRuns:
    """Admits runs, gives each a sandbox in its key's turn, and stores how it ended."""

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
        self._store = store
        self._languages = languages
        self._tasks = tasks
        self._toolchains = Toolchains(languages)
        self._runners = RunnerPool(settings, jail, capacity, self._toolchains)
        self._active: dict[str, ActiveRun] = {}
        self._slots = FairQueue(settings.runs.concurrency)
        self._draining = False
        self._closed = asyncio.Future[None]()

    async def open(self) -> None:
        self._runners.open(self._languages)

    async def drain(self) -> None:
        """Lets runs finish for a while, and stops the rest."""
        self._draining = True
        await self._runners.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_s):
                await self._wait_for_all()
        await self.close()

    async def close(self) -> None:
        self._draining = True
        if not self._closed.done():
            self._closed.set_result(None)
        for active in self._active.values():
            if active.work:
                active.work.cancel()
        await self._wait_for_all()
        await self._runners.close()

    def warm(self) -> int:
        return self._runners.warm()

    def queued(self) -> int:
        return sum(not active.began for active in self._active.values())

    @property
    def full(self) -> bool:
        return len(self._active) >= self._settings.runs.concurrency

    def has_room(self, key_id: str) -> bool:
        """Returns whether a run of this API key would begin at once, as it may on a full server."""
        return not self._draining and self._slots.would_admit(key_id)

    def take(self, submission: Submission, run: Run, request: RunRequest) -> asyncio.Task[None]:
        """Starts a run that a cluster's gateway has admitted."""
        active = self._active[run.id] = ActiveRun(self._store, submission, run, size=0)
        return self._tasks.start(self._run_to_end(active, run, request))

    async def start(self, caller: Caller, request: RunRequest) -> Run:
        submission = Submission(caller, request.idempotency_key, self._settings)
        run = await intake.draft(self._db, self._toolchains, submission, request)
        size = intake.checked_size(request)
        if refusal := self._refusal(caller, size):
            # A repeat adds no work, and its caller needs the first run's result.
            if first := await self._db.read(record.earlier, submission):
                return await self.get(caller, first, request.wait_s)
            raise refusal
        # It is active before it is stored, or a repeat could take it for lost.
        active = self._active[run.id] = ActiveRun(self._store, submission, run, size)
        admitted = asyncio.create_task(self._admit(run, active, request))
        answer = await self.get(caller, await asyncio.shield(admitted), request.wait_s)
        if active.refusal and active.transcript.finished.is_set():
            raise active.refusal
        return answer

    async def get(self, caller: Caller, run_id: str, wait_s: float = 0) -> Run:
        if transcript := self.active_transcript(caller, run_id):
            if wait_s:
                await wait_briefly(transcript.finished, min(wait_s, MAX_WAIT_S))
            return transcript.view()
        return await self._db.read(record.load_finished, caller, run_id)

    async def events(
        self, caller: Caller, run_id: str, after: int
    ) -> AsyncGenerator[RunEvent, None]:
        if transcript := self.active_transcript(caller, run_id):
            async for event in transcript.follow(after):
                yield event
        else:
            for event in await self._db.read(record.load_events, caller, run_id):
                if event.seq > after:
                    yield event

    def active_transcript(self, caller: Caller, run_id: str) -> Transcript | None:
        active = self._active.get(run_id)
        if active and active.submission.caller.key_id != caller.key_id:
            raise record.missing()
        return active.transcript if active else None

    def _refusal(self, caller: Caller, size: int) -> Refusal | None:
        if self._draining:
            return Unavailable(_SHUTTING_DOWN)
        held = [
            a.size for a in self._active.values() if a.submission.caller.key_id == caller.key_id
        ]
        return intake.backlog_refusal(self._settings.runs, len(held), sum(held) + size)

    async def _admit(self, run: Run, active: ActiveRun, request: RunRequest) -> str:
        """Stores the run and starts it. Returns its id, or the first run's id for a repeat."""
        run_id = None
        try:
            run_id = await self._db.write(record.admit, active.submission, run, request)
            return run_id
        finally:
            if run_id == run.id:
                self._tasks.start(self._run_to_end(active, run, request))
            else:
                del self._active[run.id]
                active.transcript.finished.set()

    async def _run_to_end(self, active: ActiveRun, run: Run, request: RunRequest) -> None:
        """Runs the program, stores its end whatever happened, and then tells its readers."""
        work = active.work = asyncio.create_task(self._work(active, run, request))
        if self._draining:
            work.cancel()
        refusal = await self._supervise(active, work)
        ending: RunEnding | None
        if work.cancelled() and active.began:
            why = f"The run was stopped: {refusal}." if refusal else "The server shut down."
            ending = RunEnding(status="interrupted", message=why)
        elif work.cancelled():
            ending = _refused(active, Unavailable(_SHUTTING_DOWN))
        elif error := work.exception():
            log.error("a run failed", exc_info=error)
            ending = RunEnding(status="lost", message=_FAILED)
        else:
            ending = work.result()
        # A later read calls a run `lost` if its end is never stored.
        shown = record.as_lost(run)
        try:
            shown = await self._store_end(active, run, ending) or shown
        finally:
            metrics.ended("run", shown.status, shown.duration_ms)
            del self._active[run.id]
            active.transcript.announce(shown)

    async def _store_end(
        self, active: ActiveRun, admitted: Run, ending: RunEnding | None
    ) -> Run | None:
        """Returns the run as it was stored, or None if the server stopped while the store failed.

        Until then, clients see the run as unfinished.
        """

        def finish(db: Connection, run: Run, events: list[RunEvent] | None) -> Run:
            ran, charged_ms = active.refusal is None, active.charged_ms
            record.finish(db, active.submission, run, events, ran=ran, charged_ms=charged_ms)
            return run

        journal, ended = Journal(self._db, self._tasks, "a run"), active.transcript.finish(ending)
        stored = journal.record(
            lambda db: finish(db, ended, active.transcript.events),
            instead=lambda db: finish(db, record.as_lost(admitted, _FAILED), None),
        )
        await journal.try_flush()
        await asyncio.wait((stored, self._closed), return_when="FIRST_COMPLETED")
        # A server that stops makes one last attempt.
        await journal.try_flush()
        return stored.result() if stored.done() else None

    async def _supervise(
        self, active: ActiveRun, work: asyncio.Task[RunEnding | None]
    ) -> Refusal | None:
        """Waits for the work, and stops it if its key is suspended or revoked meanwhile."""
        while not (await asyncio.wait([work], timeout=_KEY_CHECK_S))[0]:
            try:
                if active.began:
                    quotas.check_key(await self._db.read(keys.get, active.submission.caller.key_id))
            except StorageError as error:
                log.error("a run's key was not checked: %s", error)
            except Refusal as refusal:
                work.cancel()
                await asyncio.wait([work])
                return refusal
        return None

    async def _work(self, active: ActiveRun, run: Run, request: RunRequest) -> RunEnding | None:
        """Waits for the key's turn and runs the program. Expected failures become endings."""
        current_key.set(key_id := active.submission.caller.key_id)
        try:
            async with self._slots.hold(key_id):
                return await self._run_program(active, run, request)
        except Refusal as refusal:
            if active.began:
                return RunEnding(status="interrupted", message=f"The run was stopped: {refusal}.")
            return _refused(active, refusal)
        except StorageError as error:
            log.error("a run failed: %s", error)
            if active.began:
                return RunEnding(status="lost", message=_FAILED)
            return _refused(active, error.refusal())
        except SandboxError as error:
            log.error("%s", error)
            if active.transcript.cases_done:
                return RunEnding(status="lost", message="The server could not start the next case.")
            return _refused(
                active, Unavailable(f"the server cannot start a {run.language} program")
            )

    async def _run_program(
        self, active: ActiveRun, run: Run, request: RunRequest
    ) -> RunEnding | None:
        key_id, settings = active.submission.caller.key_id, self._settings.runs
        policy = await self._db.read(quotas.may_run, key_id, self._settings)
        active.has_cpu_quota = policy.daily_cpu_s is not None
        args, stdin = request.args or [], (request.stdin or "").encode()
        toolchain, others = self._toolchains.named(run.language), beside_source(request.files or ())
        program = Program(toolchain, request.code.encode(), args, stdin, run.limits, others)
        check_out = partial(self._runners.check_out, key_id, program, policy.jail_profile)
        if request.cases:
            cases = [
                CaseInput(
                    stdin if case.stdin is None else case.stdin.encode(),
                    args if case.args is None else case.args,
                    None if case.expected_stdout is None else case.expected_stdout.encode(),
                )
                for case in request.cases
            ]
            judge = Judge(program, settings, partial(check_out, for_cases=True))
            return await judge.run(cases, active)
        async with check_out() as checkout:
            await active.begin()
            ending = await program.run(checkout.runner, settings, active.output)
            checkout.reusable = not active.transcript.flooded
            return ending

    async def _wait_for_all(self) -> None:
        while self._active:
            await next(iter(self._active.values())).transcript.finished.wait()


def _refused(active: ActiveRun, refusal: Refusal) -> RunEnding:
    """Notes why the run never started, and returns its ending."""
    active.refusal = refusal
    return RunEnding(status="lost", message=f"The program was not started: {refusal}.")
