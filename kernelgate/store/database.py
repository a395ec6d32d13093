"""SQLite in WAL mode, used from threads so that the event loop never waits for a disk."""

import asyncio
import contextlib
import functools
import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from kernelgate import resources
from kernelgate.errors import StorageError

P = ParamSpec("P")
T = TypeVar("T")

FILE_NAME = "kernelgate.db"
_READERS = 4
_BALLAST_BYTES = 32 << 20
_PRAGMAS = (
    "busy_timeout=30000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "journal_size_limit=16777216",
)


class Database:
    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._ballast = directory / "ballast"
        url = URL.create("sqlite", database=str(self._path))
        self._engine = create_engine(url, pool_size=_READERS + 1, hide_parameters=True)
        event.listen(self._engine, "connect", _configure)
        self._writer = ThreadPoolExecutor(1, "database-writer")
        self._readers = ThreadPoolExecutor(_READERS, "database-reader")

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        work = functools.partial(self._transact, "BEGIN", lambda db: query(db, *args, **options))
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Writes commit one at a time, in the order of these calls. `change` may be run twice."""
        work = functools.partial(self.write_now, change, *args, **options)
        return await asyncio.get_running_loop().run_in_executor(self._writer, work)

    def write_now(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Blocks."""
        try:
            return self._transact("BEGIN IMMEDIATE", lambda db: change(db, *args, **options))
        except StorageError:
            if not self._ballast.exists():
                raise
        self._ballast.unlink(missing_ok=True)
        return self.write_now(change, *args, **options)

    def keep_ballast(self) -> None:
        """Reserve space to give up when the disk is full, so that versions are still stored."""
        disk = os.statvfs(self._path.parent)
        if not self._ballast.exists() and disk.f_bavail * disk.f_frsize > 2 * _BALLAST_BYTES:
            with contextlib.suppress(OSError), open(self._ballast, "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)

    def migrate(self) -> None:
        def upgrade(db: Connection) -> None:
            config = Config(attributes={"connection": db})
            location = str(resources.folder("migrations")).replace("%", "%%")
            config.set_main_option("script_location", location)
            command.upgrade(config, "head")

        try:
            self.write_now(upgrade)
        except CommandError as error:
            raise StorageError(f"{self._path} was written by a newer kernelgate") from error

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._engine.dispose()

    def _transact(self, begin: str, work: Callable[[Connection], T]) -> T:
        try:
            with self._engine.begin() as db:
                db.exec_driver_sql(begin)
                return work(db)
        except (DBAPIError, sqlite3.Error) as error:
            raise StorageError(f"{self._path}: {getattr(error, 'orig', error)}") from error


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # The driver's own transactions begin too late to cover reads and schema changes.
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
