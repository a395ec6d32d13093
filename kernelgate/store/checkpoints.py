"""Checkpoint rows. Each holds every pack that it needs, so none depends on another."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields

import zstandard
from pydantic import ValidationError
from sqlalchemy import Connection, delete, false, insert, select

from kernelgate.errors import CheckpointError
from kernelgate.store import holdings, sizes
from kernelgate.store.pages import Layout
from kernelgate.store.tables import checkpoints, sessions


@dataclass(frozen=True)
class CheckpointRecord:
    id: str
    session_id: str
    version: int
    of_version: bool
    """True of a version's first checkpoint. A later one only lets the session sleep."""
    manifest: int
    runtime: str
    spec: str
    memory_bytes: int
    created_at: float


_RECORDS = select(*(checkpoints.c[field.name] for field in fields(CheckpointRecord)))


def add(db: Connection, checkpoint: CheckpointRecord, layout: Layout) -> None:
    names = [pack.blob for pack in layout.packs]
    if not holdings.all_present(db, names):
        raise CheckpointError("pages that it shares were deleted while it was being stored")
    packed = zstandard.ZstdCompressor(write_checksum=True).compress(
        layout.model_dump_json().encode()
    )
    db.execute(insert(checkpoints), {**asdict(checkpoint), "layout": packed})
    holdings.hold(db, checkpoint.id, names)
    sizes.count(
        db, checkpoint.session_id, sizes.of_row(checkpoint.runtime, checkpoint.spec, packed)
    )


def get(db: Connection, checkpoint_id: str | None) -> CheckpointRecord | None:
    row = db.execute(_RECORDS.where(checkpoints.c.id == checkpoint_id)).first()
    return CheckpointRecord(*row) if row else None


def layout(db: Connection, checkpoint_id: str) -> Layout:
    packed = db.scalar(select(checkpoints.c.layout).where(checkpoints.c.id == checkpoint_id))
    try:
        return Layout.model_validate_json(zstandard.decompress(packed or b""))
    except (zstandard.ZstdError, ValidationError) as error:
        raise CheckpointError("its list of pages is damaged or gone") from error


def of_session(db: Connection, session_id: str) -> list[CheckpointRecord]:
    query = _RECORDS.where(checkpoints.c.session_id == session_id)
    return [CheckpointRecord(*row) for row in db.execute(query)]


def only_for_sleep(db: Connection, session_id: str) -> list[CheckpointRecord]:
    """Those that are no version's own."""
    query = _RECORDS.where(checkpoints.c.session_id == session_id)
    query = query.where(checkpoints.c.of_version == false())
    return [CheckpointRecord(*row) for row in db.execute(query)]


def restorable(
    db: Connection,
    session_id: str,
    compatible: Callable[[str], bool],
    among: Collection[int] | None = None,
) -> dict[int, CheckpointRecord]:
    """Each version's own checkpoint, where it has one whose runtime is compatible.

    Without `among`, the versions to look at, this reads all of the session's checkpoints.
    """
    query = _RECORDS.where(checkpoints.c.session_id == session_id, checkpoints.c.of_version)
    if among is not None:
        query = query.where(checkpoints.c.version.in_(among))
    found = [CheckpointRecord(*row) for row in db.execute(query)]
    usable = set(filter(compatible, {checkpoint.runtime for checkpoint in found}))
    return {checkpoint.version: checkpoint for checkpoint in found if checkpoint.runtime in usable}


def runtimes(db: Connection, session_id: str | None = None) -> list[str]:
    query = select(checkpoints.c.runtime).distinct()
    if session_id:
        query = query.where(checkpoints.c.session_id == session_id)
    return list(db.scalars(query))


def drop(db: Connection, checkpoint_id: str) -> list[str]:
    """Gives the blobs to delete."""
    removal = delete(checkpoints).where(checkpoints.c.id == checkpoint_id)
    if row := db.execute(removal.returning(checkpoints.c.session_id, sizes.CHECKPOINT)).first():
        sizes.count(db, row.session_id, -row[1])
    return holdings.release(db, checkpoint_id)


def least_needed(db: Connection, session_id: str | None, key_id: str | None = None) -> str | None:
    """The oldest that no session wakes from; failing that, the oldest of an ended session."""
    query = select(checkpoints.c.id).join(sessions).order_by(checkpoints.c.created_at).limit(1)
    if session_id:
        query = query.where(checkpoints.c.session_id == session_id)
    if key_id:
        query = query.where(sessions.c.key_id == key_id)
    found: str | None = db.scalar(
        query.where(sessions.c.checkpoint_id.is_distinct_from(checkpoints.c.id))
    )
    if found is None and session_id is None:
        found = db.scalar(query.where(sessions.c.ended_at.is_not(None)))
    return found
