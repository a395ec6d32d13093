"""The `records` table: a key-value store with expiry, for whatever needs no table of its own."""

import time
from collections.abc import AsyncIterator, Collection

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, or_, select

from kernelgate.schemas.records import Record
from kernelgate.store import batches, sizes
from kernelgate.store.database import Database
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import records, sessions

_PAGE = 200
_RECORDS = select(*(records.c[name] for name in Record.model_fields))
_INSERT = Prepared(insert(records))
_DELETE = Prepared(
    delete(records).where(
        records.c.kind == bindparam("of_kind"), records.c.name == bindparam("named")
    )
)
_VISIBLE_SESSION = Prepared(
    select(sessions.c.id).where(sessions.c.id == bindparam("session"), ~sessions.c.hidden)
)


class StoredRecords:
    """Runs each of this module's queries in a transaction of its own."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def put(self, record: Record, *, replace: bool = True) -> Record:
        return await self._db.write(put, record, replace=replace)

    async def swap(self, record: Record, expected: str) -> bool:
        return await self._db.write(swap, record, expected)

    async def get(self, kind: str, name: str) -> Record | None:
        return await self._db.read(get, kind, name)

    async def pop(self, kind: str, name: str) -> Record | None:
        return await self._db.write(pop, kind, name)

    async def page(self, kind: str, key_id: str | None = None, after: str = "") -> list[Record]:
        return await self._db.read(page, kind, key_id, after)

    async def scan(self, kind: str, key_id: str | None = None) -> AsyncIterator[Record]:
        """Yields the records of all pages, by name."""
        after = ""
        while found := await self.page(kind, key_id, after):
            after = found[-1].name
            for record in found:
                yield record


def put(db: Connection, record: Record, *, replace: bool = True) -> Record:
    """Stores the record and returns it. Without `replace`, returns an existing one instead."""
    if not replace and (earlier := get(db, record.kind, record.name)):
        return earlier
    _DELETE.run(db, {"of_kind": record.kind, "named": record.name})
    # What belongs to a session that has been purged must not come back.
    if record.session_id is None or _VISIBLE_SESSION.scalar(db, {"session": record.session_id}):
        size = sizes.of_row(record.name, record.value)
        _INSERT.run(db, {**record.model_dump(), "size": size})
    return record


def swap(db: Connection, record: Record, expected: str) -> bool:
    """Replaces a record only if its value is `expected`, and returns whether it did."""
    present = get(db, record.kind, record.name)
    if present is None or present.value != expected:
        return False
    put(db, record)
    return True


def get(db: Connection, kind: str, name: str) -> Record | None:
    row = db.execute(_RECORDS.where(_named(kind, name), _current())).first()
    return Record(**row._asdict()) if row else None


def pop(db: Connection, kind: str, name: str) -> Record | None:
    """Deletes a record, and returns it unless it was absent or had expired."""
    record = get(db, kind, name)
    db.execute(delete(records).where(_named(kind, name)))
    return record


def drop(db: Connection, key_id: str, kinds: Collection[str]) -> None:
    db.execute(delete(records).where(records.c.key_id == key_id, records.c.kind.in_(kinds)))


def page(db: Connection, kind: str, key_id: str | None = None, after: str = "") -> list[Record]:
    query = _RECORDS.where(records.c.kind == kind, records.c.name > after, _current())
    if key_id:
        query = query.where(records.c.key_id == key_id)
    return [Record(**r._asdict()) for r in db.execute(query.order_by(records.c.name).limit(_PAGE))]


async def expire(database: Database, now: float) -> None:
    old = records.c.expires_at <= now
    query = batches.listing(records.c.name, records.c.size).where(old)

    def remove(db: Connection, batch: batches.Batch) -> None:
        names = [{"of_kind": row.kind, "named": row.key} for row in batch]
        named = records.c.kind == bindparam("of_kind"), records.c.name == bindparam("named")
        db.execute(delete(records).where(*named, old), names)

    async for batch in batches.drain(database, query.add_columns(records.c.kind)):
        await database.write_batch(remove, batch)


def _named(kind: str, name: str) -> ColumnElement[bool]:
    return (records.c.kind == kind) & (records.c.name == name)


def _current() -> ColumnElement[bool]:
    return or_(records.c.expires_at.is_(None), records.c.expires_at > time.time())
