"""Statements that every cell needs, run on SQLite without SQLAlchemy's work for each execution.

SQLite answers these several times faster than `Connection.execute` can set them up. SQLAlchemy
still writes the SQL and supplies the conversion of each value, but only once.
"""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from sqlalchemy import Connection, Delete, Dialect, Insert, Select, Update

Statement = Select[*tuple[Any, ...]] | Insert | Update | Delete
Values = Mapping[str, Any]


class Prepared:
    """A statement that is compiled once for SQLite, and executed as usual on PostgreSQL.

    As with `Connection.execute`, `values` names both parameters and the columns to store. The
    statement must have no `IN` over a list of plain values, which SQLAlchemy expands at execution.
    """

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._by_names: dict[tuple[str, ...], _Compiled] = {}

    def run(self, db: Connection, values: Values) -> int:
        """Executes the statement, and returns how many rows it changed."""
        if not _is_sqlite(db):
            return db.execute(self._statement, values).rowcount
        compiled = self._compiled(db, values)
        return _driver(db).execute(compiled.sql, compiled.arguments(values)).rowcount

    def run_each(self, db: Connection, rows: Sequence[Values]) -> None:
        """Executes the statement for each row. There must be one, and all need the same names."""
        if not _is_sqlite(db):
            db.execute(self._statement, rows)
            return
        compiled = self._compiled(db, rows[0])
        _driver(db).executemany(compiled.sql, map(compiled.arguments, rows))

    def all(self, db: Connection, values: Values) -> Sequence[Sequence[Any]]:
        if not _is_sqlite(db):
            return db.execute(self._statement, values).all()
        compiled = self._compiled(db, values)
        rows = _driver(db).execute(compiled.sql, compiled.arguments(values))
        return [compiled.converted(row) for row in rows]

    def first(self, db: Connection, values: Values) -> Sequence[Any] | None:
        rows = self.all(db, values)
        return rows[0] if rows else None

    def scalar(self, db: Connection, values: Values) -> Any:
        rows = self.all(db, values)
        return rows[0][0] if rows else None

    def _compiled(self, db: Connection, values: Values) -> "_Compiled":
        names = tuple(values)
        if names not in self._by_names:
            self._by_names[names] = _Compiled(self._statement, db.dialect, names)
        return self._by_names[names]


class _Compiled:
    """A statement's SQL for one set of names, with the conversions of its values."""

    def __init__(self, statement: Statement, dialect: Dialect, names: Sequence[str]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        self.sql = compiled.string
        self._constants = {
            name: bind.value for bind, name in compiled.bind_names.items() if not bind.required
        }
        self._parameters = [
            (name, compiled.binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in compiled.positiontup or ()
        ]
        self._converters: list[tuple[int, Callable[[Any], Any]]] = [
            (position, convert)
            for position, column in enumerate(statement.exported_columns)
            if (convert := column.type.dialect_impl(dialect).result_processor(dialect, None))
        ]

    def arguments(self, values: Values) -> list[Any]:
        given = {**self._constants, **values}
        return [
            convert(given[name]) if convert else given[name] for name, convert in self._parameters
        ]

    def converted(self, row: Sequence[Any]) -> list[Any]:
        values = list(row)
        for position, convert in self._converters:
            values[position] = convert(values[position])
        return values


def _is_sqlite(db: Connection) -> bool:
    return db.dialect.name == "sqlite"


def _driver(db: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, db.connection.dbapi_connection)
