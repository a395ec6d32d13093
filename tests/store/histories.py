"""Stores sessions and their history through the store's own functions, with no sandbox."""

import time
import uuid

from sqlalchemy import func, select

from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import Caller
from kernelgate.settings import Settings
from kernelgate.store import (
    budgets,
    checkpoints,
    events,
    executions,
    holdings,
    keys,
    manifests,
    sessions,
    tables,
    versions,
)
from kernelgate.store.contents import Piece
from kernelgate.store.manifests import Entry
from kernelgate.store.pages import Layout, Pack

SETTINGS = Settings()


def new_session(db, **policy):
    key = keys.create(db, uuid.uuid4().hex, keys.new_token())
    keys.change(db, key.id, policy=policy)
    budget = budgets.start(db, Caller(key_id=key.id), None, SETTINGS.budget.resolve(None, ""))
    return sessions.create(db, budget, None, "python", SETTINGS.limits.resolve(None, ""))


def add_execution(db, session, code, *, hidden=False):
    execution = executions.ExecutionRecord(
        id=str(uuid.uuid4()),
        session_id=session.id,
        key_id=session.key_id,
        idempotency_key=None,
        standalone=False,
        hidden=hidden,
        counted=True,
        undelivered=False,
        hourly_budget_id=None,
        code=code,
        timeout_s=1,
        status="queued",
        version=None,
        outcome=None,
        pieces=[],
        created_at=time.time(),
    )
    executions.add(db, execution)
    return execution.id


def add_cell(db, session_id, code="pass", printed=("",), *, saved=False):
    """Gives its version. If `saved`, that has a checkpoint."""
    session = sessions.get(db, session_id)
    execution_id, version = add_execution(db, session, code), session.last_version + 1
    versions.add(
        db,
        session_id=session_id,
        version=version,
        parent=session.version,
        base=session.state_version,
        snippet=None,
        execution_id=execution_id,
        manifest=session.manifest,
        uploads=session.uploads,
        created_at=time.time(),
    )
    streams = [Message.make("iopub", "stream", {"name": "stdout", "text": t}) for t in printed]
    events.append(db, session_id, [(execution_id, message) for message in streams])
    executions.change(db, execution_id, status="ok", version=version, outcome="{}", pieces=[])
    sessions.change(db, session_id, version=version, last_version=version, state_version=version)
    if saved:
        add_checkpoint(db, session_id)
    return version


def add_checkpoint(db, session_id, *, of_version=True):
    """Its pack is in the database only."""
    session = sessions.get(db, session_id)
    pack = Pack(blob=uuid.uuid4().hex, pages=1, size=10, digest="")
    holdings.register(db, "pages", session_id, {pack.blob: pack.size})
    checkpoint = checkpoints.CheckpointRecord(
        id=uuid.uuid4().hex,
        session_id=session_id,
        version=session.state_version,
        of_version=of_version,
        manifest=session.manifest,
        runtime="a runtime",
        spec="{}",
        memory_bytes=1,
        created_at=time.time(),
    )
    checkpoints.add(db, checkpoint, Layout(packs=[pack], files={}))
    sessions.change(db, session_id, checkpoint_id=checkpoint.id)
    return checkpoint.id


def upload(db, store, session_id, path, data=b"data"):
    """Gives its blob."""
    session, blob = sessions.get(db, session_id), store.blobs.put(data)
    piece = Piece(blob, 0, len(data))
    entry = Entry(path=path, type="file", size=len(data), modified_ns=0, piece=piece)
    holdings.keep_files(db, session_id, {blob: len(data)})
    manifests.add_upload(db, session_id, session.uploads + 1, entry)
    manifest = manifests.including(manifests.get(db, session_id, session.manifest), entry)
    number = manifests.add(db, session_id, manifest)
    sessions.change(db, session_id, manifest=number, uploads=session.uploads + 1)
    return blob


def row_counts(db):
    """Of the tables that are not empty, besides those that outlast a purge."""
    purged = set(tables.metadata.sorted_tables) - {tables.keys, tables.audit, tables.commits}
    counts = {table.name: db.scalar(select(func.count()).select_from(table)) for table in purged}
    return {name: count for name, count in counts.items() if count}
