"""Splits work on many rows into transactions that each hold the writer only briefly."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, func, literal, select

from kernelgate.store import sizes, tables
from kernelgate.store.database import Database

MAX_ROWS = 500
MAX_BYTES = 1 << 20
"""A row that is larger than this is a batch by itself."""

Batch = list[Row[*tuple[Any, ...]]]


def listing(
    key: ColumnElement[Any], size: ColumnElement[int], rows: ColumnElement[int] | None = None
) -> Select[*tuple[Any, ...]]:
    """Returns a query for what `split` needs of each row: its key, its size and a row count.

    `rows` is how many rows, in any table, are copied or deleted with each key. The default is one.
    """
    rows = literal(1) if rows is None else rows
    return select(key.label("key"), size.label("size"), rows.label("rows"))


def checkpoints_of(session_id: str) -> Select[*tuple[Any, ...]]:
    """Returns a `listing` of a session's checkpoints, which counts their holdings as rows too."""
    checkpoint = tables.checkpoints.c
    packs = select(func.count()).where(tables.holdings.c.holder == checkpoint.id).scalar_subquery()
    found = listing(checkpoint.id, sizes.CHECKPOINT, packs + 1)
    return found.where(checkpoint.session_id == session_id)


async def read(database: Database, query: Select[*tuple[Any, ...]]) -> AsyncIterator[Batch]:
    """Yields all rows of a `listing` in batches, ordered by key. It reads a page at a time."""
    key = query.selected_columns.key
    rest = query = query.order_by(key).limit(MAX_ROWS)
    while page := await database.read(fetch, rest):
        for batch in split(page):
            yield batch
        if len(page) < MAX_ROWS:
            return
        rest = query.where(key > page[-1].key)


async def drain(database: Database, query: Select[*tuple[Any, ...]]) -> AsyncIterator[Batch]:
    """Yields the rows of a `listing` in batches, which the caller must delete as they come."""
    while page := await database.read(fetch, query.limit(MAX_ROWS)):
        for batch in split(page):
            yield batch
        if len(page) < MAX_ROWS:
            return


def fetch(db: Connection, query: Select[*tuple[Any, ...]]) -> Batch:
    return list(db.execute(query))


def split(page: Iterable[Row[*tuple[Any, ...]]]) -> Iterator[Batch]:
    """Yields the rows in batches that stay within `MAX_ROWS` and `MAX_BYTES`."""
    batch: Batch = []
    size = rows = 0
    for row in page:
        if batch and (size + row.size > MAX_BYTES or rows + row.rows > MAX_ROWS):
            yield batch
            batch, size, rows = [], 0, 0
        batch.append(row)
        size, rows = size + row.size, rows + row.rows
    if batch:
        yield batch


def keys(batch: Batch) -> list[Any]:
    return [row.key for row in batch]
