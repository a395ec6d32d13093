"""The embedded database: SQLite in WAL mode."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from kernelgate.errors import StorageError
from kernelgate.store.database import Database

T = TypeVar("T")

FILE_NAME = "kernelgate.db"
_BALLAST_BYTES = 32 << 20
_NEARLY_FULL_BYTES = 1 << 20
_LOCK_WAIT_MS = 30_000
_SHORT_LOCK_WAIT_MS = 1000
"""The wait after a write has timed out, or each write queued behind it would wait as long."""
_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "journal_size_limit=16777216",
    "secure_delete=ON",
)


class Sqlite(Database):
    """A single server's database, in one file of the data directory."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._ballast = directory / "ballast"
        self._unscrubbed = False
        self._locked_out = False
        self._idle: list[Connection] = []
        """Connections between transactions. Opening one costs more than most transactions do."""
        url = URL.create("sqlite", database=str(self._path))
        engine = create_engine(
            url, connect_args={"check_same_thread": False}, poolclass=NullPool, hide_parameters=True
        )
        event.listen(engine, "connect", _configure)
        super().__init__(engine, str(self._path))

    def close(self) -> None:
        super().close()
        while self._idle:
            self._idle.pop().close()

    def copy_to(self, directory: Path) -> None:
        """Writes a consistent copy of the database into `directory`. It blocks."""
        try:
            with contextlib.closing(sqlite3.connect(self._path)) as db:
                db.execute("VACUUM INTO ?", [str(directory / FILE_NAME)])
        except sqlite3.Error as error:
            raise StorageError(f"cannot copy {self._path} to {directory}: {error}") from error

    def maintain(self) -> None:
        """Reserves space to give up when the disk is full, so that versions are still stored."""
        if not self._ballast.exists() and self._free_bytes() > 2 * _BALLAST_BYTES:
            with contextlib.suppress(OSError), open(self._ballast, "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
        if self._unscrubbed:
            self._scrub()

    def _scrub(self) -> None:
        """Truncates the write-ahead log, which still has the old pages of deleted rows."""
        self._unscrubbed = True
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(self._path, timeout=1)) as db,
        ):
            self._unscrubbed = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] != 0

    def _read(self, work: Callable[[Connection], T]) -> T:
        return self._transact(lambda driver: driver.execute("BEGIN"), work)

    def _write(self, work: Callable[[Connection], T]) -> T:
        try:
            return self._transact(self._take_write_lock, work)
        except StorageError as error:
            if not (self._ballast.exists() and self._is_for_lack_of_space(error.__cause__)):
                raise
        self._ballast.unlink(missing_ok=True)
        return self._write(work)

    def _take_write_lock(self, driver: sqlite3.Connection) -> None:
        if impatient := self._locked_out:
            driver.execute(f"PRAGMA busy_timeout={_SHORT_LOCK_WAIT_MS}")
        try:
            driver.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            self._locked_out = _result_code(error) == sqlite3.SQLITE_BUSY
            raise
        finally:
            if impatient:
                driver.execute(f"PRAGMA busy_timeout={_LOCK_WAIT_MS}")
        self._locked_out = False

    def _is_for_lack_of_space(self, error: BaseException | None) -> bool:
        code = _result_code(error)
        # SQLite has its own code only for a failed write, not for a failed sync or a new file.
        if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            return self._free_bytes() < _NEARLY_FULL_BYTES
        return code == sqlite3.SQLITE_FULL

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def _transact(
        self, begin: Callable[[sqlite3.Connection], object], work: Callable[[Connection], T]
    ) -> T:
        try:
            db = self._connection()
            try:
                with db.begin():
                    begin(cast(sqlite3.Connection, db.connection.dbapi_connection))
                    return work(db)
            except (DBAPIError, sqlite3.Error):
                # A commit that failed may have left its transaction open.
                db.close()
                raise
            finally:
                if not db.closed:
                    self._idle.append(db)
        except (DBAPIError, sqlite3.Error) as error:
            raise StorageError(f"{self._path}: {getattr(error, 'orig', error)}") from error

    def _connection(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return self._engine.connect()


def _result_code(error: BaseException | None) -> int:
    """Returns SQLite's primary result code, or 0 for an error that is not SQLite's own."""
    return int(getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)) & 0xFF


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # The driver's own transactions begin too late to cover reads and schema changes.
    connection.isolation_level = None
    for pragma in (f"busy_timeout={_LOCK_WAIT_MS}", *_PRAGMAS):
        connection.execute(f"PRAGMA {pragma}")
