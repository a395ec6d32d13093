"""Copies one installation's stores into another's empty ones. Every call here blocks."""

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, func, insert, select, update

from kernelgate.errors import StorageError, UnreadableBlob
from kernelgate.store import contents, holdings, tables
from kernelgate.store.store import Store

_ROWS = 200
_ATTEMPTS = 5
_TRANSIENT_TABLES = (tables.workers, tables.orders, tables.commits)


class CopyReport(NamedTuple):
    """How much was copied, and what could not be."""

    sessions: int
    blobs: int
    pages_gone: int
    """How many blobs of checkpoints were thinned out during the copy, or lost by the source."""
    damaged: dict[str, str]
    """What is wrong with each blob that could not be copied whole."""


class DamagedBlobs(StorageError):
    """The source has blobs that are damaged or missing, and the caller does not accept that."""


class _Purged(StorageError):
    """A session was purged after the snapshot was taken, so the copy must start again."""


def copy(source: Store, target: Store, scratch: Path, *, accept_damage: bool) -> CopyReport:
    """Copies a snapshot of the source, which may be in use. On failure the target has no rows."""
    target.db.read_now(_check_empty, target.db.name)
    blobs = _BlobCopier(source, target, scratch)

    def fill(new: Connection, old: Connection) -> CopyReport:
        _check_empty(new, target.db.name)
        needed = _list_blobs(old)
        blobs.copy(needed)
        failed = {name: problem for name, problem in blobs.problems.items() if name in needed}
        gone = {name for name, problem in failed.items() if problem == contents.MISSING}
        pages_gone = {name for name in gone if needed[name].kind == "pages"}
        if any(source.db.read_now(holdings.size_of, name) is None for name in gone - pages_gone):
            raise _Purged("sessions were purged during each attempt to copy them. Try again")
        damaged = {
            name: f"{problem} ({needed[name].kind} of {needed[name].made_by})"
            for name, problem in failed.items()
            if name not in pages_gone
        }
        if damaged and not accept_damage:
            raise DamagedBlobs(describe(damaged))
        for table in tables.metadata.sorted_tables:
            if table not in _TRANSIENT_TABLES:
                _copy_rows(old, new, table)
        new.execute(update(tables.sessions).values(worker_id=None))
        for holder in holdings.holders(new, "template:"):
            # The blobs that only they held are left to the next sweep.
            holdings.release(new, holder)
        sessions = new.scalar(select(func.count()).select_from(tables.sessions)) or 0
        return CopyReport(sessions, len(needed) - len(failed), len(pages_gone), damaged)

    def attempt() -> CopyReport:
        # Most blobs are copied before the snapshot, so that few can be deleted after it.
        blobs.copy(source.db.read_now(_list_blobs))
        return source.db.read_now(lambda old: target.db.write_now(fill, old))

    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(_Purged):
            return attempt()
    return attempt()


def describe(damaged: Mapping[str, str]) -> str:
    return "\n".join(f"The blob {name} {problem}." for name, problem in sorted(damaged.items()))


def _list_blobs(db: Connection) -> dict[str, Row[Any]]:
    return {row.name: row for row in db.execute(select(tables.blobs))}


def _check_empty(db: Connection, name: str) -> None:
    if db.scalar(select(tables.keys.c.id).limit(1)):
        raise StorageError(f"{name} is already in use. Name an empty one")


def _copy_rows(old: Connection, new: Connection, table: Table) -> None:
    # The target numbers the audit record itself, so that its sequence goes on from there.
    columns = [c for c in table.c if c is not tables.audit.c.number]
    query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS)
    for rows in old.execute(query).mappings().partitions():
        new.execute(insert(table), [dict(row) for row in rows])


class _BlobCopier:
    """Copies blobs through a scratch file, and remembers which it has copied."""

    def __init__(self, source: Store, target: Store, scratch: Path) -> None:
        self.problems: dict[str, str] = {}
        self._source, self._target, self._scratch = source, target, scratch
        self._done: set[str] = set()

    def copy(self, blobs: Mapping[str, Row[Any]]) -> None:
        """Copies the blobs that have not been copied yet, and retries those that had a problem."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            for name in blobs.keys() - self._done:
                try:
                    self._copy(name, blobs[name].size, Path(folder, "blob"))
                except OSError as error:
                    raise StorageError(f"cannot copy the blob {name}: {error}") from error

    def _copy(self, name: str, size: int, path: Path) -> None:
        """Copies one blob, or what can be read of a damaged one, whose other files are intact."""
        self.problems.pop(name, None)
        with open(path, "wb") as file:
            try:
                file.writelines(contents.read_blob(self._source.blobs, name, size))
            except UnreadableBlob as error:
                self.problems[name] = error.problem
        if name not in self.problems:
            self._done.add(self._target.blobs.put_file(path, name))
        elif path.stat().st_size:
            self._target.blobs.put_file(path, name)
