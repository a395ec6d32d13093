"""Copies a line of history into a new session, which then owes its source nothing."""

import uuid
from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import Connection, insert, literal, select

from kernelgate.store import checkpoints, executions, holdings, manifests, tables, versions
from kernelgate.store.sessions import SessionRecord


def copy_history(
    db: Connection, source: SessionRecord, fork_id: str, line: Collection[int]
) -> dict[str, str]:
    """Copy these versions with their outputs, files and checkpoints, under the same numbers.

    Blobs are shared, not copied. Gives the new id of each checkpoint by its old one.
    """
    needed_manifests = {source.manifest}
    needed_blobs: set[str] = set()
    for number in line:
        version = versions.get(db, source.id, number)
        execution = executions.get(db, version.execution_id)
        copy = replace(execution, id=str(uuid.uuid4()), session_id=fork_id, idempotency_key=None)
        executions.add(db, copy)
        row = {column.name: getattr(version, column.name) for column in tables.versions.c}
        versions.add(db, **{**row, "session_id": fork_id, "execution_id": copy.id})
        _copy_outputs(db, execution.id, copy)
        needed_manifests.add(version.manifest)
        needed_blobs.update(blob for blob, _, size in execution.pieces if size)

    renamed = {}
    for checkpoint in checkpoints.of_session(db, source.id):
        current = checkpoint.id == source.checkpoint_id and checkpoint.version in (0, *line)
        if current or (checkpoint.of_version and checkpoint.version in line):
            renamed[checkpoint.id] = _copy_checkpoint(db, checkpoint.id, fork_id)
            needed_manifests.add(checkpoint.manifest)

    entries = []
    for number, entry in manifests.uploads_after(db, source.id, 0).items():
        manifests.add_upload(db, fork_id, number, entry)
        entries.append(entry)
    for number in needed_manifests:
        entries += manifests.get(db, source.id, number).values()
        table = tables.manifests
        mine = table.c.session_id == source.id, table.c.number == number
        rows = select(literal(fork_id), table.c.number, table.c.entries).where(*mine)
        db.execute(insert(table).from_select(list(table.c), rows))
        needed_blobs.update(entry.piece.blob for entry in entries if entry.piece)
        entries.clear()
    holdings.hold(db, fork_id, needed_blobs)
    return renamed


def _copy_outputs(db: Connection, execution_id: str, copy: executions.ExecutionRecord) -> None:
    c = tables.events.c
    rows = select(literal(copy.session_id), c.seq, literal(copy.id), c.channel, c.message)
    rows = rows.where(c.execution_id == execution_id, c.channel == "iopub")
    db.execute(insert(tables.events).from_select(list(c), rows))


def _copy_checkpoint(db: Connection, checkpoint_id: str, fork_id: str) -> str:
    table = tables.checkpoints
    row = db.execute(select(table).where(table.c.id == checkpoint_id)).one()._asdict()
    new_id = uuid.uuid4().hex
    db.execute(insert(table), {**row, "id": new_id, "session_id": fork_id})
    holdings.hold(db, new_id, holdings.held_by(db, checkpoint_id))
    return new_id
