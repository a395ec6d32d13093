"""Finds what a rollback or a fork goes back to, and how to get there. It reads only the store."""

from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.errors import NotRestorable
from kernelgate.sessions.checkpoints.store import CheckpointStore
from kernelgate.store import file_groups, manifests, sessions, versions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.manifests import Manifest
from kernelgate.store.sessions import SessionRecord
from kernelgate.store.versions import FilesRef

_MAX_NAMED = 20


class Target(NamedTuple):
    """A point in a session's history to go back to."""

    version: int
    """The next cell's parent, whose files come back."""
    state: int
    """The version whose variables come back, or 0. After a crash or a restart it is another."""
    deleted: frozenset[str] = frozenset()
    """Files that do not come back."""
    files: FilesRef | None = None
    """The files that come back in place of the version's own, if they changed between cells."""


class Plan(NamedTuple):
    """How to reach a target's variables: restore a checkpoint, and then run some cells again."""

    checkpoint: CheckpointRecord | None
    """The checkpoint to start from, or None for a fresh kernel."""
    cells: list[int]
    """The versions to run again after it."""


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
) -> Plan:
    """Refuses a target without a checkpoint, unless `replay` is true.

    `replay` is None where the client cannot ask for one, so that the refusal does not advise it.
    """
    version = target.state
    own = checkpoints.restorable(db, session_id, [version]).get(version)
    if own or version == 0:
        return Plan(own, [])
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
    return Plan(restorable.get(nearest), [number for number in line if number > nearest])


def files_of(
    db: Connection, session_id: str, target: Target, uploads: int | None = None
) -> Manifest:
    """Returns the target's own files with every later upload, or with those up to that count."""
    return manifests.with_uploads(db, session_id, *_own_files(db, session_id, target), uploads)


def _own_files(db: Connection, session_id: str, target: Target) -> FilesRef:
    if target.files or not target.version:
        return target.files or FilesRef(manifests.EMPTY, 0)
    record = versions.get(db, session_id, target.version)
    return FilesRef(record.manifest, record.uploads)


def kept_uploads(db: Connection, session_id: str, version: int, *, before: bool) -> list[str]:
    """Returns the files that a rollback to that moment leaves otherwise than they were then."""
    record = versions.get(db, session_id, version) if version else None
    target = find(db, session_id, version, before=before)
    then = files_of(db, session_id, target, record.uploads if record else 0)
    now = files_of(db, session_id, target)
    differing = manifests.differing(then, now)
    return [p for p in differing if p not in now or now[p].type != "directory"][:_MAX_NAMED]


def move_to(
    db: Connection,
    session: SessionRecord,
    target: Target,
    checkpoint: CheckpointRecord | None,
    laid_out: Manifest,
    uploads: int,
    *,
    rebuilt: bool,
) -> list[str]:
    """Records that the session is at the target, with the files as of that count of uploads.

    Returns the files that are not as the version left them, because of other sessions.
    """
    # Other sessions may have changed the files while they were laid out.
    manifest = manifests.after_uploads(laid_out, manifests.uploads_after(db, session.id, uploads))
    kept = []
    if session.file_group:
        line = versions.lineage(db, session.id, session.version, "parent", after=target.version - 1)
        file_groups.record(db, session, manifest, undo=target.version in (0, *line))
        kept = file_groups.take_back_overwritten(db, session, _own_files(db, session.id, target))
    else:
        file_groups.record(db, session, manifest)
    sessions.change(
        db,
        session.id,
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
        versions.change(db, session.id, target.state, rebuilt=True)
    return kept
