"""A cluster's queue. A cell or a run is here from its admission until its end is stored."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from kernelgate.store import sizes
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import executions, orders


class OrderRecord(NamedTuple):
    number: int
    id: str
    """The execution's or the run's."""
    key_id: str
    session_id: str | None
    """None for a run."""
    worker_id: str | None
    """Who has taken a run. A cell goes with its session's lease."""
    started: bool
    request: str
    size: int


class Progress(NamedTuple):
    worker_id: str | None
    started: bool


_RUNS = orders.c.session_id.is_(None)
_REMOVE = Prepared(delete(orders).where(orders.c.id == bindparam("order")))


def add(db: Connection, id: str, key_id: str, session_id: str | None, request: str) -> None:
    row = {"id": id, "key_id": key_id, "session_id": session_id, "request": request}
    db.execute(insert(orders), {**row, "started": False, "size": sizes.of_row(request)})


def get(db: Connection, id: str) -> OrderRecord | None:
    row = db.execute(select(orders).where(orders.c.id == id)).first()
    return OrderRecord(*row) if row else None


def progress(db: Connection, id: str) -> Progress | None:
    """Without the request, which may be large."""
    row = db.execute(select(orders.c.worker_id, orders.c.started).where(orders.c.id == id)).first()
    return Progress(*row) if row else None


def change(db: Connection, id: str, /, **values: Any) -> None:
    db.execute(update(orders).where(orders.c.id == id), values)


def remove(db: Connection, id: str) -> None:
    _REMOVE.run(db, {"order": id})


def runs_of_key(db: Connection, key_id: str) -> tuple[int, int]:
    """Their number, and their size."""
    totals = select(func.count(), func.coalesce(func.sum(orders.c.size), 0))
    count, size = db.execute(totals.where(_RUNS, orders.c.key_id == key_id)).one()
    return count, size


def waiting(db: Connection) -> int:
    """Cells and runs that have not begun."""
    runs = db.scalar(select(func.count()).where(_RUNS, ~orders.c.started)) or 0
    return runs + (db.scalar(select(func.count()).where(executions.c.status == "queued")) or 0)


def of_session(db: Connection, session_id: str, besides: Collection[str]) -> list[OrderRecord]:
    query = select(orders).where(orders.c.session_id == session_id, orders.c.id.not_in(besides))
    return [OrderRecord(*row) for row in db.execute(query.order_by(orders.c.number))]


def taken_by(db: Connection, worker_id: str) -> list[OrderRecord]:
    query = select(orders).where(orders.c.worker_id == worker_id)
    return [OrderRecord(*row) for row in db.execute(query)]


def next_runs(db: Connection) -> list[tuple[str, str]]:
    """Give each key's oldest free run with its key. Keys with the fewest under way lead."""
    free = func.min(orders.c.number).filter(orders.c.worker_id.is_(None))
    heads = select(free.label("number"), func.count(orders.c.worker_id).label("taken"))
    of_keys = heads.where(_RUNS).group_by(orders.c.key_id).subquery()
    query = select(orders.c.id, orders.c.key_id).join(of_keys, of_keys.c.number == orders.c.number)
    return list(db.execute(query.order_by(of_keys.c.taken, orders.c.number).limit(8)).tuples())
