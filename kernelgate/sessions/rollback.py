"""Takes a session back to a version: by its checkpoint, or by running cells again on request."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts.meter import CpuMeter
from kernelgate.errors import CheckpointError, NotRestorable
from kernelgate.executions.runner import Cell
from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.messages import Message
from kernelgate.sessions import ledger
from kernelgate.sessions.checkpoints.store import CheckpointStore
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.session import LiveSession
from kernelgate.store import manifests, sessions, versions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.manifests import Manifest
from kernelgate.store.versions import VersionRecord


class Route(NamedTuple):
    checkpoint: CheckpointRecord | None
    """None for a fresh kernel."""
    cells: list[VersionRecord]
    """To be run again after it."""


def plan(
    db: Connection, vault: CheckpointStore, session_id: str, version: int, replay: bool
) -> Route:
    if version:
        versions.get(db, session_id, version)
    if own := vault.restorable(db, session_id, [version]).get(version):
        return Route(own, [])
    restorable = vault.restorable(db, session_id)
    line = versions.lineage(db, session_id, version, "base")
    nearest = next((number for number in reversed(line) if number in restorable), 0)
    if nearest != version and not replay:
        other = f"the nearest that has one is {nearest}" if nearest else "nor has any before it"
        raise NotRestorable(
            f"version {version} has no checkpoint; {other}. "
            "With `replay: true`, the cells in between run again",
            nearest_version=nearest or None,
        )
    cells = [versions.get(db, session_id, number) for number in line if number > nearest]
    return Route(restorable.get(nearest), cells)


def files_at(db: Connection, session_id: str, version: int) -> Manifest:
    """The version's own files, and every upload since: going back loses no upload."""
    record = versions.get(db, session_id, version) if version else None
    manifest = manifests.get(db, session_id, record.manifest if record else manifests.EMPTY)
    for entry in manifests.uploads_after(db, session_id, record.uploads if record else 0).values():
        manifest = manifests.including(manifest, entry)
    return manifest


async def go(context: Context, live: LiveSession, version: int, replay: bool) -> None:
    """Needs the turn. The old kernel goes only once the new one is ready."""
    db, keeper, meter = context.store.db, live.keeper, live.meter
    session, _ = await db.read(ledger.open_session, live.id)
    route = await db.read(plan, context.vault, session.id, version, replay)
    try:
        kernel, present = await keeper.start(route.checkpoint, session.limits)
    except CheckpointError as error:
        # A damaged checkpoint is gone by now, so there may be another answer.
        if await db.read(plan, context.vault, session.id, version, replay) == route:
            raise NotRestorable(f"the checkpoint is unusable: {error}") from error
        return await go(context, live, version, replay)

    def arrive(db: Connection, manifest: Manifest) -> None:
        sessions.change(
            db,
            session.id,
            version=version,
            state_version=version,
            checkpoint_id=route.checkpoint.id if route.checkpoint else None,
            manifest=manifests.add(db, session.id, manifest),
            state_change=None,
            late_output=None,
        )

    old = keeper.kernel
    async with keeper.preparing(kernel):
        directory = await keeper.workspace.lay_out(kernel, present, present)
        if route.cells:
            await _replay(context, meter, kernel, directory, route.cells)
        async with keeper.workspace.locked():
            wanted = await db.read(files_at, session.id, version)
            await directory.turn_into(wanted)
            await keeper.catch_up(kernel, session.limits)
            await db.write(arrive, directory.manifest)
            if old:
                meter.read(old)
                old.listen(None)
            keeper.adopt(kernel, directory, restored=route.checkpoint is not None)
    if old:
        await old.stop()
    if route.cells:
        keeper.unsaved_s = 0.0
        await keeper.protect()


async def _replay(
    context: Context,
    meter: CpuMeter,
    kernel: Kernel,
    directory: Directory,
    cells: Sequence[VersionRecord],
) -> None:
    """The cells make no versions and no events, but their CPU time is charged."""

    def files_before(db: Connection, record: VersionRecord) -> Manifest:
        parent = versions.get(db, record.session_id, record.parent) if record.parent else None
        manifest = manifests.get(db, record.session_id, parent.manifest if parent else 0)
        later = manifests.uploads_after(db, record.session_id, parent.uploads if parent else 0)
        for number, entry in later.items():
            if number <= record.uploads:
                manifest = manifests.including(manifest, entry)
        return manifest

    kernel.link.take_cpu()
    for record in cells:
        wanted = await context.store.db.read(files_before, record)
        await directory.turn_into(wanted)
        cell = Cell(Message.execute_request(record.code), record.timeout_s)
        kernel.listen(cell.hear)
        await cell.run(kernel, meter, context.settings.interrupt_grace_s)
        await meter.settle(in_full=True)
        status, _ = cell.verdict(kernel.link.death)
        if not kernel.alive or (record.status == "ok" and status != "ok"):
            raise NotRestorable(f"version {record.version} ended as `{status}` when it ran again")
        await directory.discard_changes()
    kernel.listen(None)
