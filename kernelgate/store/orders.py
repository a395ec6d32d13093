"""A cluster's queued work. A cell or a run has a row from its admission until its end is stored."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from kernelgate.store import sizes
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import executions, orders


class QueuedWork(NamedTuple):
    """One row of `orders`: a cell or a run that has not finished."""

    number: int
    id: str
    """The id of the execution or of the run."""
    key_id: str
    session_id: str | None
    """The cell's session, or None for a run."""
    worker_id: str | None
    """The worker that has taken a run. A cell goes to the worker that holds its session."""
    started: bool
    request: str
    size: int


class RunProgress(NamedTuple):
    """Which worker has taken a run, and whether its program has started."""

    worker_id: str | None
    started: bool


_RUNS = orders.c.session_id.is_(None)
_REMOVE = Prepared(delete(orders).where(orders.c.id == bindparam("order")))


def add(db: Connection, id: str, key_id: str, session_id: str | None, request: str) -> None:
    row = {"id": id, "key_id": key_id, "session_id": session_id, "request": request}
    db.execute(insert(orders), {**row, "started": False, "size": sizes.of_row(request)})


def get(db: Connection, id: str) -> QueuedWork | None:
    row = db.execute(select(orders).where(orders.c.id == id)).first()
    return QueuedWork(*row) if row else None


def progress(db: Connection, id: str) -> RunProgress | None:
    """Returns how far a run has come, without reading its request, which may be large."""
    row = db.execute(select(orders.c.worker_id, orders.c.started).where(orders.c.id == id)).first()
    return RunProgress(*row) if row else None


def change(db: Connection, id: str, /, **values: Any) -> None:
    db.execute(update(orders).where(orders.c.id == id), values)


def remove(db: Connection, id: str) -> None:
    _REMOVE.run(db, {"order": id})


def runs_of_key(db: Connection, key_id: str) -> tuple[int, int]:
    """Returns the number of the key's unfinished runs, and the total size of their requests."""
    totals = select(func.count(), func.coalesce(func.sum(orders.c.size), 0))
    count, size = db.execute(totals.where(_RUNS, orders.c.key_id == key_id)).one()
    return count, size


def waiting(db: Connection) -> int:
    """Returns the number of cells and runs that have not begun."""
    runs = db.scalar(select(func.count()).where(_RUNS, ~orders.c.started)) or 0
    return runs + (db.scalar(select(func.count()).where(executions.c.status == "queued")) or 0)


def of_session(db: Connection, session_id: str, besides: Collection[str]) -> list[QueuedWork]:
    query = select(orders).where(orders.c.session_id == session_id, orders.c.id.not_in(besides))
    return [QueuedWork(*row) for row in db.execute(query.order_by(orders.c.number))]


def taken_by(db: Connection, worker_id: str) -> list[QueuedWork]:
    query = select(orders).where(orders.c.worker_id == worker_id)
    return [QueuedWork(*row) for row in db.execute(query)]


def next_runs(db: Connection) -> list[tuple[str, str]]:
    """Returns the id and key of each key's oldest free run. Keys with fewest under way lead."""
    free = func.min(orders.c.number).filter(orders.c.worker_id.is_(None))
    heads = select(free.label("number"), func.count(orders.c.worker_id).label("taken"))
    of_keys = heads.where(_RUNS).group_by(orders.c.key_id).subquery()
    query = select(orders.c.id, orders.c.key_id).join(of_keys, of_keys.c.number == orders.c.number)
    rows = db.execute(query.order_by(of_keys.c.taken, orders.c.number).limit(8))
    return [(row.id, row.key_id) for row in rows]
