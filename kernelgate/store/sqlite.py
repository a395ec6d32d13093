"""The embedded database: SQLite in WAL mode."""

import contextlib
import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from kernelgate.errors import StorageError
from kernelgate.store.database import Database

T = TypeVar("T")

FILE_NAME = "kernelgate.db"
_BALLAST_BYTES = 32 << 20
_PRAGMAS = (
    "busy_timeout=30000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "journal_size_limit=16777216",
    "secure_delete=ON",
)


class Sqlite(Database):
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._ballast = directory / "ballast"
        self._unscrubbed = False
        self._idle: list[Connection] = []
        """Kept open between transactions, since opening one costs more than most of them do."""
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

    def maintain(self) -> None:
        """Reserves space to give up when the disk is full, so that versions are still stored."""
        disk = os.statvfs(self._path.parent)
        if not self._ballast.exists() and disk.f_bavail * disk.f_frsize > 2 * _BALLAST_BYTES:
            with contextlib.suppress(OSError), open(self._ballast, "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)
        if self._unscrubbed:
            self._scrub()

    def _scrub(self) -> None:
        """Deleted rows are overwritten at once, but the log still has their old pages."""
        self._unscrubbed = True
        with (
            contextlib.suppress(sqlite3.Error),
            contextlib.closing(sqlite3.connect(self._path, timeout=1)) as db,
        ):
            self._unscrubbed = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] != 0

    def _read(self, work: Callable[[Connection], T]) -> T:
        return self._transact("BEGIN", work)

    def _write(self, work: Callable[[Connection], T]) -> T:
        try:
            return self._transact("BEGIN IMMEDIATE", work)
        except StorageError:
            if not self._ballast.exists():
                raise
        self._ballast.unlink(missing_ok=True)
        return self._write(work)

    def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            db = self._connection()
            try:
                with db.begin():
                    db.connection.cursor().execute(begin)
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


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # The driver's own transactions begin too late to cover reads and schema changes.
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
