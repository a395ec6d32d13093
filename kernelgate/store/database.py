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
    """Have a write transaction change something in memory, if and only if it commits.

    A transaction function may be rolled back or run again, so it must not do that itself. The
    effect runs in the writer's thread, before the next write begins.
    """
    db.info[_AFTER_COMMIT].append(effect)


class Database(ABC):
    """A read sees one moment. Writes behave as if each ran alone, and are durable on return."""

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
        """Writes commit one at a time, in the order of these calls. `change` may be run again.

        If this raises anything but `CommitUnknown` or a cancellation, nothing was written.
        """
        return await self.submit(change, *args, **options)

    def submit(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> asyncio.Future[T]:
        """Queue a write, for a caller who must learn its outcome even after a cancellation."""
        work = functools.partial(self.write_now, change, *args, **options)
        return asyncio.get_running_loop().run_in_executor(self._writer, work)

    async def write_batch(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """One step of a long job. However many jobs there are, a write waits behind two steps."""
        async with self._batching.hold(current_key.get()):
            return await self.write(change, *args, **options)

    def read_now(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Blocks."""
        return self._read(lambda db: query(db, *args, **options))

    def write_now(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Blocks."""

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
        """Blocks. It is false for a database of a newer kernelgate, which `migrate` refuses."""

        def is_older(db: Connection) -> bool:
            _, *older = ScriptDirectory.from_config(_migrations(db)).walk_revisions()
            present = MigrationContext.configure(db).get_current_revision()
            return any(script.revision == present for script in older)

        return self._read(is_older)

    def fenced(self, worker_id: str) -> Self:
        """A handle whose writes raise `LeaseLost` once that worker has been taken for dead."""
        raise NotImplementedError(f"{self.name} cannot serve a cluster")

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._engine.dispose()

    async def scrub(self) -> None:
        """Remove what deleted rows have left in the database's files, as far as we can."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self._scrub)

    def maintain(self) -> None:  # noqa: B027
        """Blocks. For now and then."""

    def _scrub(self) -> None:  # noqa: B027
        pass

    def _alter(self, work: Callable[[Connection], None]) -> None:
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
