"""Takes a session back to a version: by its checkpoint, or by running cells again on request."""

import asyncio
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts.budgets import require_open
from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import CheckpointError, Conflict, NotRestorable, Refusal
from kernelgate.executions import responses
from kernelgate.executions.runner import Runner
from kernelgate.executions.state import NOT_RUN, Stop
from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.messages import Message
from kernelgate.sessions.checkpoints.store import CheckpointStore
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.files.workspace import Workspace
from kernelgate.sessions.kernel_manager import KernelManager
from kernelgate.store import executions, manifests, sessions, versions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Manifest
from kernelgate.store.versions import VersionRecord


class Route(NamedTuple):
    checkpoint: CheckpointRecord | None
    """None for a fresh kernel."""
    cells: list[int]
    """The versions to run again after it."""


def plan(
    db: Connection, checkpoints: CheckpointStore, session_id: str, version: int, replay: bool
) -> Route:
    if version:
        versions.get(db, session_id, version)
    if own := checkpoints.restorable(db, session_id, [version]).get(version):
        return Route(own, [])
    restorable = checkpoints.restorable(db, session_id)
    line = versions.lineage(db, session_id, version, "base")
    nearest = next((number for number in reversed(line) if number in restorable), 0)
    if nearest != version and not replay:
        other = f"the nearest that has one is {nearest}" if nearest else "nor has any before it"
        raise NotRestorable(
            f"version {version} has no checkpoint; {other}. "
            "With `replay: true`, the cells in between run again",
            nearest_version=nearest or None,
        )
    return Route(restorable.get(nearest), [number for number in line if number > nearest])


def files_at(db: Connection, session_id: str, version: int, uploads: int | None = None) -> Manifest:
    """The version's own files, and every upload since, or those up to that number."""
    record = versions.get(db, session_id, version) if version else None
    manifest = manifests.get(db, session_id, record.manifest if record else manifests.EMPTY)
    later = manifests.uploads_after(db, session_id, record.uploads if record else 0)
    for number, entry in later.items():
        if uploads is None or number <= uploads:
            manifest = manifests.including(manifest, entry)
    return manifest


class Rollback:
    """The old kernel goes only once the new one is ready, so a failure or a stop costs nothing."""

    def __init__(
        self,
        context: Context,
        session_id: str,
        journal: Journal,
        meter: CpuMeter,
        kernels: KernelManager,
        files: Workspace,
        version: int,
        replay: bool,
    ) -> None:
        self.route = Route(None, [])
        self.over = False
        self.finished = asyncio.Event()
        self._context = context
        self._db = context.store.db
        self._session_id = session_id
        self._journal = journal
        self._meter = meter
        self._kernels = kernels
        self._files = files
        self._version = version
        self._replay = replay
        self._refusal: Refusal | None = None
        self._stop: Stop | None = None
        self._runner: Runner | None = None

    @property
    def hidden(self) -> bool:
        """Unless it replays cells, an interrupt is meant for what comes after it."""
        return not self.route.cells

    def refuse(self, refusal: Refusal) -> None:
        self._refusal = self._refusal or refusal

    def stop(self, why: Stop) -> None:
        self._stop = self._stop or why
        if self._runner:
            self._runner.stop(why)

    async def run(self) -> None:
        try:
            await self._journal.flush()
            self.route = await self._db.read(self._plan)
            while True:
                try:
                    return await self._follow_route()
                except CheckpointError as error:
                    # A damaged checkpoint is gone by now, so there may be another route.
                    tried, self.route = self.route, await self._db.read(self._plan)
                    if self.route == tried:
                        raise NotRestorable(f"the checkpoint is unusable: {error}") from error
        finally:
            self.over = True

    def _plan(self, db: Connection) -> Route:
        return plan(db, self._context.checkpoints, self._session_id, self._version, self._replay)

    async def _follow_route(self) -> None:
        if self._refusal:
            raise self._refusal
        session, _ = await self._db.read(require_open, self._session_id)
        async with self._kernels.start(session, self.route.checkpoint) as started:
            directory = await self._files.lay_out(started.kernel, started.present, started.present)
            if self.route.cells:
                await self._replay_cells(started.kernel, directory)
            async with self._files.locked():
                await directory.turn_into(await self._db.read(files_at, session.id, self._version))
                await self._kernels.catch_up(started)
                await self._journal.commit(lambda db: self._arrive(db, directory.manifest))
                self._kernels.adopt(started, directory)

    async def _replay_cells(self, kernel: Kernel, directory: Directory) -> None:
        """They make no versions and no events, but their CPU time is charged."""
        await self._journal.commit(lambda db: sessions.change(db, self._session_id, replaying=True))
        try:
            kernel.take_cpu()
            for number in self.route.cells:
                record, files, timeout_s = await self._db.read(self._as_it_ran, number)
                if timeout_s:
                    await directory.turn_into(files)
                    await self._replay_cell(kernel, record, timeout_s)
                    await directory.discard_changes()
        finally:
            kernel.listen(None)
            self._meter.charge(in_full=True)
            self._journal.record(lambda db: sessions.change(db, self._session_id, replaying=False))
            await self._journal.try_flush()

    async def _replay_cell(self, kernel: Kernel, record: VersionRecord, timeout_s: float) -> None:
        request, grace_s = (
            Message.execute_request(record.code),
            self._context.settings.interrupt_grace_s,
        )
        runner = self._runner = Runner(request, timeout_s, grace_s, self._meter)
        if self._stop:
            runner.stop(self._stop)
        if runner.take_turn():
            kernel.listen(runner.on_message)
            await runner.run(kernel)
        if self._stop:
            raise self._refusal or Conflict("the replay was interrupted. The session is as it was")
        status, _ = runner.summary()
        if not kernel.alive or (record.status == "ok" and status != "ok"):
            raise NotRestorable(f"version {record.version} ended as `{status}` when it ran again")

    def _as_it_ran(self, db: Connection, number: int) -> tuple[VersionRecord, Manifest, float]:
        """The cell, the files that it found, and its time. A stopped one gets what it had."""
        record = versions.get(db, self._session_id, number)
        files = files_at(db, self._session_id, record.parent, record.uploads)
        first = responses.stored_execution(executions.get(db, record.execution_id))
        if first.error and first.error.name == NOT_RUN and first.status == "interrupted":
            return record, files, 0
        stopped = first.status in ("interrupted", "timeout")
        had_s = max(first.duration_ms, 1) / 1000 if stopped else record.timeout_s
        return record, files, min(had_s, record.timeout_s)

    def _arrive(self, db: Connection, manifest: Manifest) -> None:
        checkpoint = self.route.checkpoint
        sessions.change(
            db,
            self._session_id,
            version=self._version,
            state_version=self._version,
            checkpoint_id=checkpoint.id if checkpoint else None,
            manifest=manifests.add(db, self._session_id, manifest),
            state_change=None,
            late_output=None,
            dirty=False,
        )
