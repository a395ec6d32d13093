"""A cluster's database. Serializable transactions give what SQLite's single writer does."""

import copy
import random
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from kernelgate.errors import ConfigurationError, LeaseLost, StorageError
from kernelgate.store.database import READERS, Database

T = TypeVar("T")

OLDEST = 13
"""It brought `pg_current_xact_id` and `pg_xact_status`, which every write depends on."""
_RETRY_S = 20
"""Long enough for PostgreSQL to restart."""
_CONFLICTS = ("40001", "40P01")
_CONNECTION_FAILURES = ("08", "25P03", "53300", "57P0")
_MIGRATION_LOCK = 0x6B676174
# The row's lock lasts until the commit, and taking a worker for dead deletes the row. So each of
# a worker's transactions is wholly before its death, or fails.
_OPENING = text(
    "SELECT pg_current_xact_id()::text, (SELECT true FROM workers WHERE id = :id FOR KEY SHARE)"
)
_FATE = text("SELECT pg_xact_status(CAST(:xid AS xid8))")


class Postgres(Database):
    def __init__(self, url: str, idle_s: float = 0) -> None:
        """A process that stalls in a transaction for `idle_s` loses it, and its locks."""
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            raise ConfigurationError("setting database_url: it is not a URL") from None
        if not parsed.drivername.startswith("postgres"):
            raise ConfigurationError("setting database_url: it must begin with postgresql://")
        engine = create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            pool_size=READERS + 2,
            hide_parameters=True,
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 10},
        )

        def configure(connection: Any, _: Any) -> None:
            if (major := connection.info.server_version // 10_000) < OLDEST:
                connection.close()
                raise ConfigurationError(
                    f"setting database_url: that is PostgreSQL {major}, "
                    f"and the oldest that works is {OLDEST}"
                )
            connection.execute(f"SET idle_in_transaction_session_timeout = {round(1000 * idle_s)}")
            # Reading a whole table, however small, would conflict with every write to it.
            connection.execute("SET enable_seqscan = off; SET jit = off")
            connection.commit()

        event.listen(engine, "connect", configure)
        event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
        self._reading = engine.execution_options(isolation_level="REPEATABLE READ")
        self._writing = engine.execution_options(isolation_level="SERIALIZABLE")
        self._worker_id: str | None = None
        """The worker whose lease every write through this handle needs."""
        super().__init__(engine, f"PostgreSQL at {parsed.host or 'its socket'}")

    def fenced(self, worker_id: str) -> Self:
        """It shares this handle's connections and threads, and needs no closing."""
        fenced = copy.copy(self)
        fenced._worker_id = worker_id
        return fenced

    def write_apart(self, work: Callable[[Connection], T]) -> T:
        """Blocks. For one statement that must not wait behind this process's other writes."""

        def attempt() -> T:
            with self._engine.connect() as db:
                return work(db.execution_options(isolation_level="AUTOCOMMIT"))

        return self._retry(attempt)

    def _alter(self, work: Callable[[Connection], None]) -> None:
        def attempt() -> None:
            with self._engine.begin() as db:
                db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
                work(db)

        self._retry(attempt)

    def _read(self, work: Callable[[Connection], T]) -> T:
        def attempt() -> T:
            with self._reading.begin() as db:
                return work(db)

        return self._retry(attempt)

    def _write(self, work: Callable[[Connection], T]) -> T:
        in_doubt: list[tuple[str, T]] = []

        def attempt() -> T:
            # A connection that broke during the commit may have committed all the same.
            if in_doubt and self._committed(in_doubt[-1][0]):
                return in_doubt[-1][1]
            in_doubt.clear()
            with self._writing.begin() as db:
                xid, leased = db.execute(_OPENING, {"id": self._worker_id}).one()
                if self._worker_id and not leased:
                    raise LeaseLost("this worker has lost its lease")
                in_doubt.append((xid, work(db)))
            return in_doubt[-1][1]

        return self._retry(attempt)

    def _committed(self, xid: str) -> bool:
        for _ in range(10 * _RETRY_S):
            try:
                with self._engine.connect() as db:
                    fate = db.scalar(_FATE, {"xid": xid})
            except DBAPIError as error:
                # After a crash, a transaction that never reached the log is "in the future".
                if getattr(error.orig, "sqlstate", None) == "22023":
                    return False
                raise
            if fate != "in progress":
                return bool(fate == "committed")
            time.sleep(0.1)
        raise StorageError(f"{self.name}: a commit's outcome is unknown")

    def _retry(self, attempt: Callable[[], T]) -> T:
        deadline, pause_s = time.monotonic() + _RETRY_S, 0.002
        while True:
            try:
                return attempt()
            except DBAPIError as error:
                state = getattr(error.orig, "sqlstate", None)
                unreachable = state is None and type(error.orig).__name__ == "OperationalError"
                transient = (state or "").startswith((*_CONFLICTS, *_CONNECTION_FAILURES))
                transient = transient or unreachable or error.connection_invalidated
                if not transient or time.monotonic() > deadline:
                    cause = str(error.orig).partition("\n")[0]
                    raise StorageError(f"{self.name}: {cause}") from error
                time.sleep(random.uniform(0, pause_s))
                pause_s = min(2 * pause_s, 0.05 if state in _CONFLICTS else 0.5)


def _without_nul(*arguments: Any) -> tuple[str, Any]:
    """PostgreSQL's text cannot hold NUL, which a client may put in an id that it asks for."""
    statement, parameters = arguments[2:4]
    if isinstance(parameters, dict):
        parameters = {
            name: value.replace("\0", "\ufffd") if type(value) is str else value
            for name, value in parameters.items()
        }
    return statement, parameters
