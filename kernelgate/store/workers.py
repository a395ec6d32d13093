"""A cluster's workers and their leases. All times are the database's own."""

from typing import NamedTuple

from sqlalchemy import (
    Connection,
    Double,
    cast,
    column,
    delete,
    extract,
    func,
    insert,
    select,
    table,
    text,
    update,
)

from kernelgate.store.tables import orders, sessions, workers

_NOW = cast(extract("epoch", func.clock_timestamp()), Double)
_UP_SINCE = cast(extract("epoch", func.pg_postmaster_start_time()), Double)
_CONNECTED_SINCE = (
    select(cast(extract("epoch", column("backend_start")), Double))
    .select_from(table("pg_stat_activity"))
    .where(column("pid") == func.pg_backend_pid())
    .scalar_subquery()
)
_END_STALLED = text(
    """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
        AND application_name = current_setting('application_name')
        AND state = 'active' AND wait_event = 'ClientRead'
        AND state_change < clock_timestamp() - CAST(
            nullif(current_setting('idle_in_transaction_session_timeout'), '0') AS interval
        )
    """
)


class WorkerRecord(NamedTuple):
    """A worker, as it last described itself."""

    id: str
    name: str
    runtime: str
    draining: bool
    health: str
    silent_s: float
    """Seconds since the lease was renewed, not counting any before the database last started."""


_SILENT_S = _NOW - func.greatest(workers.c.renewed_at, _UP_SINCE)


def join(db: Connection, id: str, name: str, runtime: str, health: str) -> None:
    row = {"id": id, "name": name, "runtime": runtime, "health": health, "draining": True}
    db.execute(insert(workers).values(**row, renewed_at=_NOW))


def renew(db: Connection, id: str, health: str, *, draining: bool) -> bool:
    """Renews a worker's lease. Returns False if the worker has been declared dead."""
    values = {"renewed_at": _NOW, "health": health, "draining": draining}
    return bool(db.execute(update(workers).where(workers.c.id == id).values(values)).rowcount)


def listing(db: Connection) -> list[WorkerRecord]:
    query = select(*(workers.c[name] for name in WorkerRecord._fields[:-1]), _SILENT_S)
    return [WorkerRecord._make(row) for row in db.execute(query.order_by(workers.c.name))]


def end_stalled_transactions(db: Connection) -> int:
    """Ends the transactions of processes that stopped in the middle of a statement.

    Their locks would keep everyone from taking them for dead. PostgreSQL's own timeout ends only a
    transaction that is idle between statements, and this applies the same limit to the others.
    """
    return sum(db.scalars(_END_STALLED))


def remove(db: Connection, id: str, silent_s: float) -> bool:
    """Declares a worker dead if it has been silent for `silent_s`, and returns whether it did.

    It waits for the worker's transactions to end. Only the time since this connection was made
    counts. Before that, the database may have been failing over, and then no worker could renew its
    lease.
    """
    since = func.greatest(workers.c.renewed_at, _CONNECTED_SINCE)
    silent = workers.c.id == id, silent_s <= _NOW - since
    return bool(db.execute(delete(workers).where(*silent)).rowcount)


def sessions_of(db: Connection, id: str) -> list[str]:
    return list(db.scalars(select(sessions.c.id).where(sessions.c.worker_id == id)))


def with_cells(db: Connection, id: str) -> list[str]:
    """Returns the sessions with queued work that this worker holds, or that no worker does."""
    open_to_it = sessions.c.worker_id.is_(None) | (sessions.c.worker_id == id)
    query = select(orders.c.session_id).join(sessions).where(open_to_it)
    oldest_first = query.group_by(orders.c.session_id).order_by(func.min(orders.c.number))
    return list(db.scalars(oldest_first.limit(200)))
