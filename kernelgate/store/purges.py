"""Erases a session: hidden in one transaction, and then deleted a batch at a time."""

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, delete, exists, literal, select

from kernelgate.schemas.executions import UNFINISHED
from kernelgate.store import batches, sessions, sizes, tables
from kernelgate.store.store import Store

_NO_BYTES = literal(0)
_HISTORY = (
    (tables.events.c.seq, sizes.EVENT),
    (tables.versions.c.version, _NO_BYTES),
    (tables.executions.c.id, sizes.EXECUTION),
    (tables.manifests.c.number, sizes.MANIFEST),
    (tables.uploads.c.number, sizes.UPLOAD),
)


def hide(db: Connection, session_id: str) -> None:
    """Makes the session absent to every caller, and deletes its unfinished work."""
    now, execution = time.time(), tables.executions.c
    sessions.change(db, session_id, hidden=True, ended_at=now, active_at=now, checkpoint_id=None)
    db.execute(delete(tables.orders).where(tables.orders.c.session_id == session_id))
    unfinished = execution.session_id == session_id, execution.status.in_(UNFINISHED)
    db.execute(delete(tables.executions).where(*unfinished))


def unfinished(db: Connection, session_id: str) -> bool:
    """Returns whether the session is hidden, but not yet wholly erased."""
    session = tables.sessions.c
    return bool(db.scalar(select(session.hidden).where(session.id == session_id)))


def abandoned(db: Connection, silent_since: float) -> list[str]:
    """Returns the hidden sessions whose copying or erasing has made no progress since then."""
    return list(db.scalars(_abandoned(silent_since)))


def claim(db: Connection, session_id: str, silent_since: float) -> bool:
    """Takes over the erasing of a session, and returns False if it is no longer abandoned."""
    found = db.scalar(_abandoned(silent_since).where(tables.sessions.c.id == session_id))
    if found:
        hide(db, session_id)
    return bool(found)


def _abandoned(silent_since: float) -> Select[str]:
    session = tables.sessions.c
    return select(session.id).where(session.hidden, session.active_at < silent_since)


async def erase(store: Store, session_id: str) -> None:
    """Deletes a hidden session's rows and blobs, but not its conversation's budget.

    It is safe to call this again.
    """

    async def in_batches(
        query: Select[*tuple[Any, ...]], remove: Callable[[Connection, list[Any]], list[str]]
    ) -> None:
        def transaction(db: Connection, keys: list[Any]) -> list[str]:
            sessions.change(db, session_id, active_at=time.time())
            return remove(db, keys)

        async for batch in batches.drain(store.db, query):
            if orphans := await store.db.write_batch(transaction, batches.keys(batch)):
                await store.delete_blobs(orphans)

    async def rows(table: Table, key: ColumnElement[Any], size: ColumnElement[int]) -> None:
        mine = table.c.session_id == session_id

        def remove(db: Connection, keys: list[Any]) -> list[str]:
            db.execute(delete(table).where(mine, key.in_(keys)))
            return []

        await in_batches(batches.listing(key, size).where(mine), remove)

    record, holding = tables.records.c, tables.holdings.c
    await rows(tables.records, record.name, record.size)
    await in_batches(batches.checkpoints_of(session_id), _drop_checkpoints)
    held = holding.holder == session_id
    await in_batches(
        batches.listing(holding.blob, _NO_BYTES, literal(2)).where(held),
        lambda db, names: _release(db, held & holding.blob.in_(names)),
    )
    for key, size in _HISTORY:
        await rows(key.table, key, size)
    await store.delete_blobs(await store.db.write(_remove_session, session_id))


def _drop_checkpoints(db: Connection, ids: list[str]) -> list[str]:
    db.execute(delete(tables.checkpoints).where(tables.checkpoints.c.id.in_(ids)))
    return _release(db, tables.holdings.c.holder.in_(ids))


def _release(db: Connection, chosen: ColumnElement[bool]) -> list[str]:
    """Deletes holdings, and returns the blobs that nobody holds any more."""
    holding, blob = tables.holdings.c, tables.blobs.c
    names = set(db.scalars(delete(tables.holdings).where(chosen).returning(holding.blob)))
    unheld = blob.name.in_(names), ~exists().where(holding.blob == blob.name)
    return list(db.scalars(delete(tables.blobs).where(*unheld).returning(blob.name)))


def _remove_session(db: Connection, session_id: str) -> list[str]:
    """Deletes the session's row, and whatever a late write has added since the batches."""
    session, budget, checkpoint = tables.sessions.c, tables.budgets.c, tables.checkpoints.c
    holders = [
        session_id,
        *db.scalars(select(checkpoint.id).where(checkpoint.session_id == session_id)),
    ]
    orphans = _release(db, tables.holdings.c.holder.in_(holders))
    removal = delete(tables.sessions).where(session.id == session_id)
    budget_id = db.scalar(removal.returning(session.budget_id))
    unused = budget.conversation_id.is_(None), ~exists().where(session.budget_id == budget.id)
    db.execute(delete(tables.budgets).where(budget.id == budget_id, *unused))
    return orphans
