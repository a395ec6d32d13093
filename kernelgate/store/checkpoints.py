"""Checkpoint rows. Each holds every pack that it needs, so none depends on another."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields

import zstandard
from pydantic import ValidationError
from sqlalchemy import Connection, delete, insert, select

from kernelgate.errors import CheckpointError
from kernelgate.store import holdings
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


def restorable(
    db: Connection, session_id: str, compatible: Callable[[str], bool]
) -> dict[int, CheckpointRecord]:
    """Each version's own checkpoint, where it has one whose runtime is compatible."""
    found = of_session(db, session_id)
    return {c.version: c for c in found if c.of_version and compatible(c.runtime)}


def runtimes(db: Connection) -> list[str]:
    return list(db.scalars(select(checkpoints.c.runtime).distinct()))


def drop(db: Connection, checkpoint_id: str) -> list[str]:
    """Gives the blobs to delete."""
    db.execute(delete(checkpoints).where(checkpoints.c.id == checkpoint_id))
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
