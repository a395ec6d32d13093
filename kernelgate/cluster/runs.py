"""Queues a gateway's runs, and follows each on the worker that takes it."""

import contextlib
import time
from collections.abc import AsyncGenerator

from sqlalchemy import Connection

from kernelgate.cluster import bus as streams
from kernelgate.cluster import notifications
from kernelgate.cluster.operations import FollowRun, ReadLiveRun
from kernelgate.cluster.router import Router
from kernelgate.cluster.tickets import RunTicket
from kernelgate.errors import Unavailable
from kernelgate.kernels.languages import Languages
from kernelgate.runs import intake, record
from kernelgate.runs.record import Submission
from kernelgate.runs.toolchains import Toolchains
from kernelgate.schemas.executions import MAX_WAIT_S
from kernelgate.schemas.runs import Run, RunEvent, RunRequest
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import orders
from kernelgate.store.database import Database


class ClusterRuns:
    """Starts and reads runs through the cluster's queue."""

    def __init__(
        self, settings: Settings, db: Database, languages: Languages, router: Router
    ) -> None:
        self._settings = settings
        self._db = db
        self._toolchains = Toolchains(languages)
        self._router = router

    async def start(self, caller: Caller, request: RunRequest) -> Run:
        submission = Submission(caller, request.idempotency_key, self._settings)
        run = await intake.draft(self._db, self._toolchains, submission, request)
        ticket = RunTicket(caller=caller, request=request, run=run).model_dump_json()
        refusal: Exception | None = await self._router.queue_refusal()

        def enqueue(db: Connection) -> str:
            run_id = record.admit(db, submission, run, request)
            if run_id == run.id:
                runs, size = orders.runs_of_key(db, caller.key_id)
                backlog = intake.backlog_refusal(self._settings.runs, runs, size + len(ticket))
                if error := backlog or refusal:
                    raise error
                orders.add(db, run.id, caller.key_id, None, ticket)
            return run_id

        run_id = await self._db.write(enqueue)
        await self._router.bus.try_add(streams.RUNS, run_id)
        return await self.get(caller, run_id, request.wait_s)

    async def get(self, caller: Caller, run_id: str, wait_s: float = 0) -> Run:
        deadline = time.monotonic() + min(wait_s, MAX_WAIT_S)
        while True:
            changed = self._router.subscriptions.subscribe(run_id)
            run, unfinished, holder = await self._db.read(_look_up, caller, run_id)
            if not unfinished:
                return run
            if (left_s := deadline - time.monotonic()) <= 0 or self._router.draining:
                break
            await notifications.wait(changed, left_s)
        if holder:
            with contextlib.suppress(Unavailable):
                if live := await self._router.calls.make(holder, caller, ReadLiveRun(run_id)):
                    return live
            run = (await self._db.read(_look_up, caller, run_id))[0]
        return run

    async def events(
        self, caller: Caller, run_id: str, after: int
    ) -> AsyncGenerator[RunEvent, None]:
        while True:
            changed = self._router.subscriptions.subscribe(run_id)
            _, unfinished, holder = await self._db.read(_look_up, caller, run_id)
            batch: list[RunEvent] = []
            if not unfinished:
                stored = await self._db.read(record.load_events, caller, run_id)
                batch = [event for event in stored if event.seq > after]
            elif holder:
                with contextlib.suppress(Unavailable):
                    calls = self._router.calls
                    batch = await calls.make(holder, caller, FollowRun(run_id, after))
            for event in batch:
                after = event.seq
                yield event
            if not unfinished:
                return
            if not batch:
                await notifications.wait(changed, 0.05 if holder else 0.2)


def _look_up(db: Connection, caller: Caller, run_id: str) -> tuple[Run, bool, str | None]:
    """Returns the stored run, whether it is under way, and the inbox of the worker that has it."""
    order = orders.progress(db, run_id)
    if order is None:
        return record.load_finished(db, caller, run_id), False, None
    run = record.load(db, caller, run_id)
    run.status = "running" if order.started else "queued"
    return run, True, streams.inbox(order.worker_id) if order.worker_id else None
