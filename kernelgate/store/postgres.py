"""A cluster's database: PostgreSQL."""

import copy
import random
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, create_engine, event, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError

from kernelgate.errors import CommitUnknown, ConfigurationError, LeaseLost, StorageError
from kernelgate.store.database import READERS, Database

T = TypeVar("T")

OLDEST = 13
_RETRY_S = 20
"""Long enough for PostgreSQL to restart, or for a replica to be promoted."""
_IN_DOUBT_S = 300
"""How long a worker keeps asking whether a commit happened, before it gives up its lease."""
_CONFLICTS = ("40001", "40P01")
_CONNECTION_FAILURES = ("08", "25P03", "53300", "57P0")
_READ_ONLY = "25006"
_MIGRATION_LOCK = 0x6B676174
# Each thread that writes has a row in `commits`, which names its latest write. An attempt to repeat
# a write waits for that row's lock, and then sees whether the earlier attempt committed. Asking by
# transaction id would not do, since ids are given out again after a crash or a failover.
#
# The lock on the worker's row lasts until the commit, and taking a worker for dead deletes the row.
# So each of a worker's transactions is wholly before its death, or fails.
_OPENING = text(
    """
    WITH noted AS (
        INSERT INTO commits (writer, token, at) VALUES (:writer, :token, extract(epoch FROM now()))
        ON CONFLICT (writer) DO UPDATE SET token = excluded.token, at = excluded.at
        WHERE commits.token != excluded.token
        RETURNING true
    )
    SELECT EXISTS (SELECT FROM noted), (SELECT true FROM workers WHERE id = :worker FOR KEY SHARE)
    """
)
_FORGET_OLD_WRITERS = text("DELETE FROM commits WHERE at < extract(epoch FROM now()) - 86400")


class Postgres(Database):
    """A database that many processes write to, and that may restart or fail over.

    Serializable transactions give the guarantees of SQLite's single writer. A transaction that
    conflicts or loses its connection is retried, but never commits twice.
    """

    def __init__(self, url: str, idle_s: float = 0) -> None:
        """Connects lazily. The server ends any transaction of ours that is idle for `idle_s`."""
        try:
            parsed = make_url(url)
        except (ArgumentError, ValueError):
            raise ConfigurationError("setting database_url: it is not a URL") from None
        if not parsed.drivername.startswith("postgres"):
            raise ConfigurationError("setting database_url: it must begin with postgresql://")
        engine = create_engine(
            # Of several hosts, or behind a name that moves, only the primary will do.
            parsed.set(
                drivername="postgresql+psycopg",
                query={"target_session_attrs": "read-write", **parsed.query},
            ),
            pool_size=READERS + 2,
            hide_parameters=True,
            connect_args={
                "fallback_application_name": "kernelgate",
                "connect_timeout": 5,
                "tcp_user_timeout": 30_000,
                "keepalives_idle": 10,
            },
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
        event.listen(engine, "handle_error", _leave_demoted_primary)
        event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
        self._reading = engine.execution_options(isolation_level="REPEATABLE READ")
        self._writing = engine.execution_options(isolation_level="SERIALIZABLE")
        self._id = uuid.uuid4().hex
        self._worker_id: str | None = None
        """The worker whose lease every write through this handle needs."""
        self._gave_up_lease = False
        self._unreachable_since: float | None = None
        hosts = parsed.host or ", ".join(parsed.normalized_query.get("host", ()))
        super().__init__(engine, f"PostgreSQL at {hosts or 'its socket'}")

    def fenced(self, worker_id: str) -> Self:
        """Returns a handle that shares this one's connections and threads, and needs no closing."""
        fenced = copy.copy(self)
        fenced._worker_id = worker_id
        return fenced

    def maintain(self) -> None:
        self.write_apart(lambda db: db.execute(_FORGET_OLD_WRITERS))

    def write_apart(self, work: Callable[[Connection], T]) -> T:
        """Runs one statement that must not wait behind this process's other writes. It blocks."""

        def attempt() -> T:
            with self._engine.connect() as db:
                return work(db.execution_options(isolation_level="AUTOCOMMIT"))

        self._refuse_if_lease_given_up()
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
        names = {
            "writer": f"{self._id}:{threading.get_ident()}",
            "token": uuid.uuid4().hex,
            "worker": self._worker_id,
        }
        # The result of an attempt whose connection broke during a commit that may have succeeded.
        in_doubt: list[T] = []

        def attempt() -> T:
            with self._writing.connect() as db:
                is_new, leased = db.execute(_OPENING, names).one()
                if not is_new:
                    return in_doubt[0]
                in_doubt.clear()
                if self._worker_id and not leased:
                    raise LeaseLost("this worker has lost its lease")
                result = work(db)
                try:
                    db.commit()
                except DBAPIError as error:
                    if _is_unreachable(error):
                        in_doubt.append(result)
                    raise
                return result

        self._refuse_if_lease_given_up()
        # A worker's memory must agree with the store, so it cannot go on without the answer.
        deadline = time.monotonic() + (_IN_DOUBT_S if self._worker_id else 0)
        while True:
            try:
                return self._retry(attempt)
            except StorageError as error:
                if not in_doubt:
                    raise
                if time.monotonic() >= deadline:
                    self._gave_up_lease = self._worker_id is not None
                    raise CommitUnknown(f"a commit's outcome is unknown: {error}") from error
            time.sleep(0.5)

    def _refuse_if_lease_given_up(self) -> None:
        if self._gave_up_lease:
            raise LeaseLost("this worker gave up its lease, since a commit's outcome is unknown")

    def _retry(self, attempt: Callable[[], T]) -> T:
        """Calls `attempt` until it succeeds, fails for good, or has failed for `_RETRY_S`.

        That time counts from the start of an outage, or each queued call would add its own wait.
        """
        began, pause_s = time.monotonic(), 0.002
        while True:
            try:
                result = attempt()
            except DBAPIError as error:
                now, unreachable = time.monotonic(), _is_unreachable(error)
                since = (self._unreachable_since or now) if unreachable else None
                self._unreachable_since = since
                transient = unreachable or _state(error.orig) in _CONFLICTS
                if not transient or now > min(began, since or now) + _RETRY_S:
                    cause = str(error.orig).partition("\n")[0]
                    raise StorageError(f"{self.name}: {cause}") from error
                time.sleep(random.uniform(0, pause_s))
                pause_s = min(2 * pause_s, 0.5 if unreachable else 0.05)
            else:
                self._unreachable_since = None
                return result


def _state(error: BaseException | None) -> str:
    """Returns the SQLSTATE of the driver's error, which is empty unless the server sent one."""
    return getattr(error, "sqlstate", None) or ""


def _is_unreachable(error: DBAPIError) -> bool:
    state = _state(error.orig)
    no_answer = not state and type(error.orig).__name__ == "OperationalError"
    return no_answer or state.startswith(_CONNECTION_FAILURES) or error.connection_invalidated


def _leave_demoted_primary(context: ExceptionContext) -> None:
    """Counts a server that refuses writes as a broken connection, which empties the pool."""
    if _state(context.original_exception) == _READ_ONLY:
        context.is_disconnect = True


def _without_nul(*arguments: Any) -> tuple[str, Any]:
    """Replaces NUL in parameters. PostgreSQL's text cannot hold it, but a client's id may."""
    statement, parameters = arguments[2:4]
    if isinstance(parameters, dict):
        parameters = {
            name: value.replace("\0", "\ufffd") if type(value) is str else value
            for name, value in parameters.items()
        }
    return statement, parameters
