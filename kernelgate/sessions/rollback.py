"""Takes a session back to a version: by its checkpoint, or by running cells again on request."""

import asyncio
import functools
import re
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.errors import CheckpointError, Conflict, NotRestorable, Refusal
from kernelgate.executions import responses
from kernelgate.executions.output import Output
from kernelgate.executions.runner import Runner
from kernelgate.executions.state import NOT_RUN, Stop
from kernelgate.executions.tool_replay import RecordedTools
from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.executions import WITHOUT_CODE
from kernelgate.schemas.messages import Message
from kernelgate.sessions import passed_env
from kernelgate.sessions.checkpoints.store import CheckpointStore
from kernelgate.sessions.files import notices
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.kernel_manager import Started
from kernelgate.sessions.parts import Parts
from kernelgate.sessions.recovery import stored_output
from kernelgate.store import executions, file_groups, manifests, sessions, tool_calls, versions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.manifests import Manifest
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.versions import Files, VersionRecord

_MAX_NAMED = 20


class Target(NamedTuple):
    version: int
    """The next cell's parent, whose files come back."""
    state: int
    """The version whose variables come back, or 0. After a crash or a restart it is another."""
    deleted: frozenset[str] = frozenset()
    """Files that do not come back."""
    files: Files | None = None
    """Those that come back in place of the version's own, since they changed between two cells."""


class Route(NamedTuple):
    checkpoint: CheckpointRecord | None
    """None for a fresh kernel."""
    cells: list[int]
    """The versions to run again after it."""


class Switch(NamedTuple):
    """Another kernel has become the session's."""

    version: int
    restored: bool
    unsaved: bool
    """It has run cells since its checkpoint."""
    left: Directory | None
    left_version: int
    warnings: list[str]


def find(db: Connection, session_id: str, version: int, *, before: bool = False) -> Target:
    if version == 0:
        return Target(0, 0)
    record = versions.get(db, session_id, version)
    if before:
        return Target(record.parent, record.base, files=record.start)
    return Target(version, record.state)


def plan(
    db: Connection,
    checkpoints: CheckpointStore,
    session_id: str,
    target: Target,
    replay: bool | None,
) -> Route:
    """`replay` is None where the client cannot ask for one."""
    version = target.state
    own = checkpoints.restorable(db, session_id, [version]).get(version)
    if own or version == 0:
        return Route(own, [])
    restorable = checkpoints.restorable(db, session_id)
    line = versions.lineage(db, session_id, version, "base")
    nearest = next((number for number in reversed(line) if number in restorable), 0)
    if not replay:
        why = versions.get(db, session_id, version).no_checkpoint
        other = f"the nearest that has one is {nearest}" if nearest else "nor has any before it"
        advice = "" if replay is None else ". With `replay: true`, the cells in between run again"
        raise NotRestorable(
            f"version {version} has no checkpoint{f' ({why})' if why else ''}; {other}{advice}",
            nearest_version=nearest or None,
        )
    return Route(restorable.get(nearest), [number for number in line if number > nearest])


def files_of(
    db: Connection, session_id: str, target: Target, uploads: int | None = None
) -> Manifest:
    """The target's own files, and every upload since, or those up to that number."""
    return manifests.with_uploads(db, session_id, *_own_files(db, session_id, target), uploads)


def _own_files(db: Connection, session_id: str, target: Target) -> Files:
    if target.files or not target.version:
        return target.files or Files(manifests.EMPTY, 0)
    record = versions.get(db, session_id, target.version)
    return Files(record.manifest, record.uploads)


def kept_uploads(db: Connection, session_id: str, version: int, *, before: bool) -> list[str]:
    """The files that a rollback to that moment leaves otherwise than they were then."""
    record = versions.get(db, session_id, version) if version else None
    target = find(db, session_id, version, before=before)
    then = files_of(db, session_id, target, record.uploads if record else 0)
    now = files_of(db, session_id, target)
    differing = manifests.differing(then, now)
    return [p for p in differing if p not in now or now[p].type != "directory"][:_MAX_NAMED]


async def arrive(
    parts: Parts,
    started: Started,
    directory: Directory,
    target: Target,
    checkpoint: CheckpointRecord | None,
    *,
    rebuilt: bool = False,
) -> Switch:
    """Make a kernel that has the target's variables the session's. It came from `checkpoint`."""

    def read(db: Connection) -> tuple[Manifest, int]:
        return files_of(db, session_id, target), sessions.get(db, session_id).uploads

    def move(db: Connection) -> tuple[int, list[str]]:
        session = sessions.get(db, session_id)
        # Other sessions may have changed the files while they were laid out.
        meanwhile = manifests.uploads_after(db, session_id, uploads)
        manifest = manifests.after_uploads(directory.manifest, meanwhile)
        kept = _record_files(db, session, target, manifest)
        sessions.change(
            db,
            session_id,
            version=target.version,
            state_version=target.state,
            restores=session.restores + 1,
            checkpoint_id=checkpoint.id if checkpoint else None,
            state_change=None,
            late_output=None,
            dirty=False,
            touched_version=None,
        )
        if rebuilt:
            versions.change(db, session_id, target.state, rebuilt=True)
        parts.saver.disown(db)
        return session.state_version, kept

    session_id, db = parts.session_id, parts.context.store.db
    async with parts.files.locked():
        await parts.journal.flush()
        files, uploads = await db.read(read)
        await directory.turn_into(functools.reduce(manifests.without, target.deleted, files))
        await parts.kernels.catch_up(started)
        left_version, kept = await parts.journal.commit(move)
        left = parts.kernels.adopt(started, directory)
    unsaved = target.state != (checkpoint.version if checkpoint else 0)
    return Switch(target.state, started.restored, unsaved, left, left_version, notices.kept(kept))


def _record_files(
    db: Connection, session: SessionRecord, target: Target, manifest: Manifest
) -> list[str]:
    """Gives the files that are not as the version left them, because of other sessions."""
    if not session.file_group:
        file_groups.record(db, session, manifest)
        return []
    earlier = versions.lineage(db, session.id, session.version, "parent", after=target.version - 1)
    file_groups.record(db, session, manifest, undo=target.version in (0, *earlier))
    return file_groups.take_back_overwritten(db, session, _own_files(db, session.id, target))


class Rollback:
    """The old kernel goes only once the new one is ready, so a failure or a stop costs nothing."""

    def __init__(
        self, parts: Parts, target: Target, replay: bool, *, may_return: bool = True
    ) -> None:
        """`may_return` is whether the same version is likely to be wanted again."""
        self.route = Route(None, [])
        self.differed: list[int] = []
        self.autosaved: int | None = None
        self.warnings: list[str] = []
        self.over = False
        self.finished = asyncio.Event()
        self._parts = parts
        self._db = parts.context.store.db
        self._session_id = parts.session_id
        self._target = target
        self._replay = replay
        self._may_return = may_return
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

    async def run(self) -> Switch:
        try:
            await self._parts.journal.flush()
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
        checkpoints = self._parts.context.checkpoints
        return plan(db, checkpoints, self._session_id, self._target, self._replay)

    async def _follow_route(self) -> Switch:
        if self._refusal:
            raise self._refusal
        parts, (checkpoint, cells) = self._parts, self.route
        session = await self._db.read(sessions.get, self._session_id)
        async with parts.kernels.start(session, checkpoint) as started:
            directory = await parts.files.lay_out(started.kernel, started.present, started.present)
            if cells:
                await self._replay_cells(started.kernel, directory)
            self.warnings = await self._db.read(self._differences)
            switch = await arrive(
                parts, started, directory, self._target, checkpoint, rebuilt=bool(cells)
            )
        self.warnings += switch.warnings
        if checkpoint and self._may_return and not cells:
            parts.kernels.expect_restore(session, checkpoint)
        return switch

    def _differences(self, db: Connection) -> list[str]:
        """How the state may differ from what it was at the time."""
        (version, state, *_), found = self._target, []
        if self.route.cells:
            found.append(
                f"The code of {_named(self.route.cells)} ran again, with its side effects, "
                "so values may differ from the first time."
            )
            if self.differed:
                found.append(f"The output or files of {_named(self.differed)} did differ.")
        elif state and versions.get(db, self._session_id, state).rebuilt:
            found.append(
                f"The checkpoint of version {state} was taken after its code ran again, "
                "so values may differ from the first time."
            )
        if (
            state != version
            and versions.get(db, self._session_id, version).kind not in WITHOUT_CODE
        ):
            whose = f"those of version {state}" if state else "gone"
            found.append(f"The kernel had stopped at that point, so the variables are {whose}.")
        return found

    async def _replay_cells(self, kernel: Kernel, directory: Directory) -> None:
        """They make no versions and no events, but their CPU time is charged."""
        await self._parts.journal.commit(
            lambda db: sessions.change(db, self._session_id, replaying=True)
        )
        try:
            kernel.take_cpu()
            for number in self.route.cells:
                record, files, timeout_s = await self._db.read(self._as_it_ran, number)
                if timeout_s:
                    await directory.turn_into(files)
                    runner = await self._replay_cell(kernel, record, timeout_s)
                    files = await directory.discard_changes()
                    alike = await self._db.read(_came_out_alike, record, runner, files)
                    if not alike and number not in self.differed:
                        self.differed.append(number)
        finally:
            kernel.listen(None)
            self._parts.meter.charge(in_full=True)
            self._parts.journal.record(
                lambda db: sessions.change(db, self._session_id, replaying=False)
            )
            await self._parts.journal.try_flush()

    async def _replay_cell(self, kernel: Kernel, record: VersionRecord, timeout_s: float) -> Runner:
        request, grace_s = (
            Message.execute_request(record.code),
            self._parts.context.settings.interrupt_grace_s,
        )
        first = await self._db.read(executions.get, record.execution_id)
        if tools := await self._db.read(self._recorded_tools, first):
            timeout_s = record.timeout_s
        meter = self._parts.meter
        runner = self._runner = Runner(request, timeout_s, grace_s, meter, first.invocation, tools)
        context = self._parts.context
        await passed_env.give(context.store, context.settings, first, runner)
        if self._stop:
            runner.stop(self._stop)
        if runner.take_turn():
            kernel.listen(runner.on_message)
            await runner.run(kernel)
        if self._stop:
            raise self._refusal or Conflict("the replay was interrupted. The session is as it was")
        if tools and tools.problem:
            raise NotRestorable(
                f"version {record.version} cannot run again, since no tool is called twice: "
                f"{tools.problem}"
            )
        status, _ = runner.summary()
        if not kernel.alive or (record.status == "ok" and status != "ok"):
            raise NotRestorable(f"version {record.version} ended as `{status}` when it ran again")
        if tools and not tools.all_made:
            self.differed.append(record.version)
        return runner

    def _recorded_tools(self, db: Connection, first: ExecutionRecord) -> RecordedTools | None:
        if not (toolset := first.toolset):
            return None
        ran, settings = responses.stored_execution(first), self._parts.context.settings.tools
        stopped = ran.status in ("interrupted", "timeout")
        stopped_s = (ran.duration_ms - ran.tool_wait_ms) / 1000 if stopped else None
        return RecordedTools(toolset, settings, tool_calls.of_execution(db, first.id), stopped_s)

    def _as_it_ran(self, db: Connection, number: int) -> tuple[VersionRecord, Manifest, float]:
        """The cell, the files that it found, and its time. A stopped one gets what it had."""
        record = versions.get(db, self._session_id, number)
        start = find(db, self._session_id, number, before=True)
        files = files_of(db, self._session_id, start, record.uploads)
        first = responses.stored_execution(executions.get(db, record.execution_id))
        if first.error and first.error.name == NOT_RUN and first.status == "interrupted":
            return record, files, 0
        stopped = first.status in ("interrupted", "timeout")
        had_s = max(first.duration_ms, 1) / 1000 if stopped else record.timeout_s
        return record, files, min(had_s, record.timeout_s)


def _came_out_alike(db: Connection, record: VersionRecord, again: Runner, files: Manifest) -> bool:
    def shown(output: Output) -> object:
        seen = output.summary()
        error = seen.error and (seen.error.name, seen.error.message)
        # A warning names the cell's temporary file, whose name is new each time.
        stderr = re.sub(r"/tmp/\S+", "", seen.stderr)
        return (
            seen.stdout,
            stderr,
            seen.result,
            seen.displays,
            output.images(),
            record.status == "error" and error,
        )

    first_files = manifests.get(db, record.session_id, record.manifest)
    alike = shown(stored_output(db, record.execution_id)) == shown(again.output)
    return alike and not manifests.differing(first_files, files)


def _named(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _MAX_NAMED} more" if len(numbers) > _MAX_NAMED else ""
    listed = ", ".join(map(str, numbers[:_MAX_NAMED]))
    return f"version{'s' * (len(numbers) > 1)} {listed}{more}"
