"""Gives DuckDB's relations back `fetchone` and `fetchmany`, which its release 2 removed.

The image cannot have release 1 instead, whose `uuid()` repeats after a fork or a rollback.
"""

import weakref
from typing import Any

Row = tuple[Any, ...]

_results = weakref.WeakKeyDictionary[Any, Any]()
"""The result of each relation whose rows are being fetched a few at a time."""


def add_to(relation_class: Any) -> None:
    run_and_fetch_all = relation_class.fetchall

    def fetchmany(relation: Any, size: int = 1) -> list[Row]:
        if relation not in _results:
            _results[relation] = relation._submit()
        return list(_results[relation].fetchmany(size))

    def fetchone(relation: Any) -> Row | None:
        return next(iter(fetchmany(relation)), None)

    def fetchall(relation: Any) -> list[Row]:
        result = _results.pop(relation, None)
        return list(run_and_fetch_all(relation) if result is None else result.fetchall())

    for method in (fetchmany, fetchone, fetchall):
        setattr(relation_class, method.__name__, method)
