"""How many bytes rows count against their key's storage.

Whoever adds or removes a row calls `count`. Each size has two forms that must agree: a Python
function for a row in memory, and an SQL expression for rows that are stored.
"""

import json
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, bindparam, func, update
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from kernelgate.store import tables
from kernelgate.store.prepared import Prepared

ROW_BYTES = 256
"""An allowance for a row's short columns and its index entries, so that no row is free."""

_COUNT = Prepared(
    update(tables.sessions)
    .where(tables.sessions.c.id == bindparam("session"))
    .values(row_bytes=tables.sessions.c.row_bytes + bindparam("size"))
)


def count(db: Connection, session_id: str, size: int) -> None:
    """Adds to the size of a session's rows. A negative size subtracts."""
    if size:
        _COUNT.run(db, {"session": session_id, "size": size})


def of_row(*values: str | bytes) -> int:
    return ROW_BYTES + sum(map(of_value, values))


def of_value(value: str | bytes) -> int:
    return len(value if isinstance(value, bytes) else value.encode(errors="replace"))


def of_json(value: object) -> int:
    return len(json.dumps(value))


class _Bytes(FunctionElement[int]):
    """The SQL expression for the length of a column's value in bytes."""

    type = BigInteger()
    inherit_cache = True


@compiles(_Bytes, "sqlite")
def _bytes_in_sqlite(element: _Bytes, compiler: SQLCompiler, **options: Any) -> str:
    (column,) = element.clauses
    name = compiler.process(column, **options)
    # Without a cast, SQLite measures a blob without reading it.
    return (
        f"length({name})" if column.type.python_type is bytes else f"length(CAST({name} AS BLOB))"
    )


@compiles(_Bytes, "postgresql")
def _bytes_in_postgres(element: _Bytes, compiler: SQLCompiler, **options: Any) -> str:
    (column,) = element.clauses
    name = compiler.process(column, **options)
    return f"octet_length({name}{'' if column.type.python_type is bytes else '::text'})"


def _stored(*columns: ColumnElement[Any]) -> ColumnElement[int]:
    first, *others = (func.coalesce(_Bytes(column), 0) for column in columns)
    return sum(others, first + ROW_BYTES)


_cell, _checkpoint = tables.executions.c, tables.checkpoints.c

EXECUTION = (
    _stored(_cell.code, _cell.outcome, _cell.pieces, _cell.command, _cell.tools, _cell.env)
    + ROW_BYTES
)
"""The size of an execution, including its version's row."""
EVENT = _stored(tables.events.c.message)
MANIFEST = _stored(tables.manifests.c.entries)
UPLOAD = _stored(tables.uploads.c.path, tables.uploads.c.entry)
DOCUMENT = _stored(tables.documents.c.notebook)
CHECKPOINT = _stored(_checkpoint.runtime, _checkpoint.spec, _checkpoint.layout)
