"""The append-only record of who did what. It outlasts a purge, so it holds no code or output."""

import hashlib
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select

from kernelgate.store import batches
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import audit, keys

_INSERT = Prepared(insert(audit))
_PAGE = 1000


class AuditRecord(NamedTuple):
    """One row of the audit log, with the key's name in place of its id."""

    number: int
    at: float
    key: str | None
    action: str
    outcome: str
    details: dict[str, Any]


def add(db: Connection, /, key_id: str | None, action: str, outcome: str, **details: Any) -> None:
    known = {name: value for name, value in details.items() if value not in (None, "")}
    row = {"key_id": key_id, "action": action, "outcome": outcome, "details": known}
    _INSERT.run(db, {**row, "at": time.time()})


def digest(code: str) -> str:
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()


def page(db: Connection, after: int, key_id: str | None, since: float) -> list[AuditRecord]:
    c = audit.c
    query = select(c.number, c.at, keys.c.name, c.action, c.outcome, c.details)
    query = query.outerjoin(keys).where(c.number > after, c.at >= since)
    if key_id:
        query = query.where(c.key_id == key_id)
    return [AuditRecord(*row) for row in db.execute(query.order_by(c.number).limit(_PAGE))]


def count(db: Connection, key_id: str, outcomes: Collection[str], since: float) -> int:
    recent = audit.c.key_id == key_id, audit.c.outcome.in_(outcomes), audit.c.at > since
    return db.scalar(select(func.count()).where(*recent)) or 0


def last(db: Connection, key_id: str, outcome: str) -> float:
    """Returns the time of the key's latest row with this outcome, or 0 if there is none."""
    mine = audit.c.key_id == key_id, audit.c.outcome == outcome
    return db.scalar(select(func.max(audit.c.at)).where(*mine)) or 0


def expire(db: Connection, before: float) -> bool:
    """Deletes one batch of old rows, and returns whether there may be more."""
    old = select(audit.c.number).where(audit.c.at < before).limit(batches.MAX_ROWS)
    return db.execute(delete(audit).where(audit.c.number.in_(old))).rowcount == batches.MAX_ROWS
