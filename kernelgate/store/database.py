"""The database, used from threads so that the event loop never waits for a disk or a network."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, Self, TypeVar

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, Engine

from kernelgate import resources
from kernelgate.errors import StorageError
from kernelgate.fairness import FairQueue, FairThreads, current_key

P = ParamSpec("P")
T = TypeVar("T")

READERS = 4
_AFTER_COMMIT = "kernelgate.after_commit"


def after_commit(db: Connection, effect: Callable[[], None]) -> None:
    """Has a write transaction call `effect` if and only if it commits.

    A transaction function may be rolled back or run again, so it must not change anything in memory
    itself. The effect runs in the writer's thread, before the next write begins.
    """
    db.info[_AFTER_COMMIT].append(effect)


class Database(ABC):
    """Runs transactions, each of which is a function of a `Connection`.

    A read sees one snapshot. Writes behave as if each ran alone, and are durable on return.
    """

    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name
        self._engine = engine
        self._writer = ThreadPoolExecutor(1, "database-writer")
        self._readers = FairThreads(READERS, "database-reader")
        self._batching = FairQueue(1)

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        work = functools.partial(self.read_now, query, *args, **options)
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Commits a transaction. Writes commit one at a time, in the order of these calls.

        `change` may be run again. If this raises anything but `CommitUnknown` or a cancellation,
        nothing was written.
        """
        return await self.submit(change, *args, **options)

    def submit(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> asyncio.Future[T]:
        """Queues a write, for a caller who must learn its outcome even after a cancellation."""
        work = functools.partial(self.write_now, change, *args, **options)
        return asyncio.get_running_loop().run_in_executor(self._writer, work)

    async def write_batch(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Commits one step of a long job.

        Steps take turns, so an ordinary write waits behind two at most, however many jobs run.
        """
        async with self._batching.hold(current_key.get()):
            return await self.write(change, *args, **options)

    def read_now(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Reads in the calling thread, and blocks."""
        return self._read(lambda db: query(db, *args, **options))

    def write_now(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Writes in the calling thread, and blocks."""

        def work(db: Connection) -> tuple[T, list[Callable[[], None]]]:
            info = db.info
            effects = info[_AFTER_COMMIT] = []
            try:
                return change(db, *args, **options), effects
            finally:
                info.pop(_AFTER_COMMIT, None)

        result, effects = self._write(work)
        for effect in effects:
            effect()
        return result

    def migrate(self) -> None:
        try:
            self._alter(lambda db: command.upgrade(_migrations(db), "head"))
        except CommandError as error:
            raise StorageError(f"{self.name} was written by a newer kernelgate") from error

    def needs_migration(self) -> bool:
        """Returns whether an older release wrote the database. It blocks.

        A newer release's database needs none, and `migrate` refuses it.
        """

        def is_older(db: Connection) -> bool:
            _, *older = ScriptDirectory.from_config(_migrations(db)).walk_revisions()
            present = MigrationContext.configure(db).get_current_revision()
            return any(script.revision == present for script in older)

        return self._read(is_older)

    def fenced(self, worker_id: str) -> Self:
        """Returns a handle whose writes raise `LeaseLost` once that worker is declared dead."""
        raise NotImplementedError(f"{self.name} cannot serve a cluster")

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._engine.dispose()

    async def scrub(self) -> None:
        """Removes what deleted rows have left in the database's files, as far as it can."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self._scrub)

    def maintain(self) -> None:  # noqa: B027
        """Does the periodic housekeeping that this kind of database needs. It blocks."""

    def _scrub(self) -> None:  # noqa: B027
        pass

    def _alter(self, work: Callable[[Connection], None]) -> None:
        """Runs a transaction that changes the schema."""
        self._write(work)

    @abstractmethod
    def _read(self, work: Callable[[Connection], T]) -> T: ...

    @abstractmethod
    def _write(self, work: Callable[[Connection], T]) -> T: ...


def _migrations(db: Connection) -> Config:
    config = Config(attributes={"connection": db})
    location = str(resources.folder("migrations")).replace("%", "%%")
    config.set_main_option("script_location", location)
    return config
