"""Copies one installation's stores into another's empty ones. Every call here blocks."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, Table, func, insert, select, update

from kernelgate.errors import StorageError
from kernelgate.store import holdings, tables
from kernelgate.store.store import Store

_ROWS = 200
_CHUNK = 16 << 20
_OF_THE_MOMENT = (tables.workers, tables.orders)


class Copied(NamedTuple):
    sessions: int
    blobs: int
    missing: int
    """Blobs that were deleted while the copy was being made, or that the source had lost."""


def copy(source: Store, target: Store, scratch: Path) -> Copied:
    """The source may be in use: the copy is of one moment. If it fails, the target has no rows."""
    target.db.read_now(_check_empty, target.db.name)
    # Most blobs go first, so that few can be deleted between the moment and their copy.
    done = _copy_blobs(source, target, source.db.read_now(holdings.names), scratch)

    def fill(new: Connection, old: Connection) -> Copied:
        _check_empty(new, target.db.name)
        needed = holdings.names(old)
        done.update(_copy_blobs(source, target, needed - done, scratch))
        for table in tables.metadata.sorted_tables:
            if table not in _OF_THE_MOMENT:
                _copy_rows(old, new, table)
        new.execute(update(tables.sessions).values(worker_id=None))
        for holder in holdings.holders(new, "template:"):
            # The blobs that only they held are left to the next sweep.
            holdings.release(new, holder)
        sessions = new.scalar(select(func.count()).select_from(tables.sessions)) or 0
        return Copied(sessions, len(needed & done), len(needed - done))

    return source.db.read_now(lambda old: target.db.write_now(fill, old))


def _check_empty(db: Connection, name: str) -> None:
    if db.scalar(select(tables.keys.c.id).limit(1)):
        raise StorageError(f"{name} is already in use. Name an empty one")


def _copy_rows(old: Connection, new: Connection, table: Table) -> None:
    # The target numbers the audit record itself, so that its sequence goes on from there.
    columns = [c for c in table.c if c is not tables.audit.c.number]
    query = select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS)
    for rows in old.execute(query).mappings().partitions():
        new.execute(insert(table), [dict(row) for row in rows])


def _copy_blobs(source: Store, target: Store, names: Iterable[str], scratch: Path) -> set[str]:
    done = set()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = Path(folder, "blob")
        for name in names:
            size = source.db.read_now(holdings.size_of, name)
            try:
                with open(path, "wb") as file:
                    for offset in range(0, size or 0, _CHUNK):
                        file.write(source.blobs.get(name, offset, _CHUNK))
                if size is not None:
                    done.add(target.blobs.put_file(path, name))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise StorageError(f"cannot copy the blob {name}: {error}") from error
    return done
