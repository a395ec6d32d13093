"""Tells which of the user's names a cell made, changed or deleted, and lists them all.

It remembers only numbers and strings, so it keeps no object alive. It reads objects only through
built-in descriptors and well-known library classes, so it runs none of the user's code.
"""

import ast
import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

_REPORTED = 20
_LISTED = 500
_PREVIEW_CHARS = 120
_PREVIEW_ITEMS = 8
_FRAMES = 20
_COLUMNS = 100
_WATCHED = 2000
"""In a namespace with more names than this, only the newest are watched."""
_SIZED: tuple[Any, ...] = (list, dict, str, tuple, set, frozenset, bytes, bytearray, deque)
_SHAPED = {
    "pandas": ("DataFrame", "Series", "Index"),
    "scipy.sparse": [f"{f}_{k}" for f in ("coo", "csc", "csr") for k in ("array", "matrix")],
}
_CHANGES_IN_PLACE = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "fill", "fit", "insert", "pop"),
    *("popleft", "remove", "reverse", "rotate", "setdefault", "sort", "update"),
}
_TYPE_NAME = vars(type)["__name__"]

Shape = int | tuple[int, ...] | None


class Variables:
    """Finds changed variables by comparing each one's identity, type and shape between cells."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, int, Shape]] = {}

    def changed(
        self, namespace: dict[str, Any], hidden: dict[str, Any], written: set[str]
    ) -> list[dict[str, str | None]]:
        """Describes the variables that have changed since the last call.

        `written` names those that the cell's code may have changed in place.
        """
        shapes, seen, changed = _Shapes(), {}, []
        for name, value in _user_variables(namespace, hidden):
            kind = type(value)
            # A new number often gets the address of the one that it replaces.
            identity = hash(value) if kind is int or kind is float else id(value)
            seen[name] = mark = (identity, id(kind), shapes.of(value))
            if name in written or self._seen.get(name) != mark:
                changed.append((name, kind, mark[2]))
        self._seen = seen
        if len(changed) > _REPORTED:
            changed.sort(key=lambda variable: variable[2] is None)
        return [_describe(*variable) for variable in changed[:_REPORTED]]


def names_in(namespace: dict[str, Any], hidden: dict[str, Any]) -> list[str]:
    return [name for name, _ in _user_variables(namespace, hidden)]


def deleted_names(before: list[str], namespace: dict[str, Any]) -> list[str]:
    return [name[:100] for name in before if name not in namespace][:_REPORTED]


def list_variables(namespace: dict[str, Any], hidden: dict[str, Any]) -> list[dict[str, Any]]:
    """Describes all variables, each with a preview. The newest data frames also have `columns`."""
    shapes, variables = _Shapes(), list(_user_variables(namespace, hidden))[-_LISTED:]
    listed: dict[str, dict[str, Any]] = {
        name: _describe(name, type(value), shapes.of(value)) | {"value": _preview(value)}
        for name, value in variables
    }
    frame = _loaded("pandas").get("DataFrame")
    for name, value in [user for user in variables if type(user[1]) is frame][-_FRAMES:]:
        with contextlib.suppress(Exception):
            labels = [_brief(label, depth=1) for label in value.columns[:_COLUMNS]]
            listed[name]["columns"] = labels + ["…"] * (len(value.columns) > _COLUMNS)
    return list(listed.values())


def _user_variables(namespace: dict[str, Any], hidden: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields the user's variables, without modules, private names and IPython's own."""
    # The copy is atomic, and the user's threads may be running.
    items = [i for i in namespace.copy().items() if type(i[0]) is str and i[0][:1] != "_"]
    for name, value in items[-_WATCHED:]:
        if not issubclass(type(value), ModuleType) and hidden.get(name, items) is not value:
            yield name, value


def _describe(name: str, kind: type, shape: Shape) -> dict[str, str | None]:
    return {
        "name": name[:100],
        "type": _TYPE_NAME.__get__(kind)[:100],
        "shape": None if shape is None else str(shape)[:60],
    }


def _preview(value: Any) -> str | None:
    with contextlib.suppress(Exception):
        text = _brief(value, depth=2)
        if text != "…":
            return text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}…"
    return None


def _brief(value: Any, depth: int) -> str:
    """Returns a short text for a value of a known type. A subclass may have a user's `__repr__`."""

    def among(*kinds: Any) -> bool:
        return any(type(value) is kind for kind in kinds)

    def joined(items: Any, size: int) -> str:
        return ", ".join([*islice(items, _PREVIEW_ITEMS), *["…"] * (size > _PREVIEW_ITEMS)])

    def each(items: Any) -> str:
        return joined((_brief(item, depth - 1) for item in items), len(items))

    numpy, pandas = _loaded("numpy"), _loaded("pandas")
    if among(str, bytes):
        return repr(value[:_PREVIEW_CHARS])
    if among(bool, int, float, complex, range, type(None)):
        return repr(value)
    if among(*map(numpy.get, ("bool_", "int32", "int64", "float32", "float64"))):
        return str(value)
    if depth and among(list, numpy.get("ndarray"), pandas.get("Series")):
        return f"[{each(value)}]"
    if depth and among(tuple):
        return f"({each(value)})"
    if depth and among(set, frozenset):
        return f"{{{each(value)}}}"
    if depth and among(dict):
        pairs = (f"{_brief(k, 0)}: {_brief(v, depth - 1)}" for k, v in value.items())
        return f"{{{joined(pairs, len(value))}}}"
    if depth and among(pandas.get("DataFrame")):
        return f"columns {each(value.columns)}"
    return "…"


class _Shapes:
    """Finds the length or shape of containers, arrays and data frames."""

    def __init__(self) -> None:
        self._array = _loaded("numpy").get("ndarray")
        self._shaped = {
            id(_loaded(module).get(name, self)) for module in _SHAPED for name in _SHAPED[module]
        }

    def of(self, value: Any) -> Shape:
        kind, shape = type(value), None
        if issubclass(kind, _SIZED):
            shape = next(base for base in _SIZED if issubclass(kind, base)).__len__(value)
        elif type(self._array) is type and issubclass(kind, self._array):
            shape = vars(self._array)["shape"].__get__(value)
        elif id(kind) in self._shaped:
            # Its constructor may have failed halfway.
            try:
                shape = tuple(map(int, value.shape))
            except Exception:
                return None
        return shape


def _loaded(name: str) -> dict[str, Any]:
    """Returns the names in a module if it is already imported, and otherwise none."""
    module = sys.modules.get(name)
    return vars(module) if type(module) is ModuleType else {}


def written_by(statements: list[ast.stmt]) -> Iterator[str]:
    """Yields the `a` of `a[0] = 1`, `a.sort()` and `a.f(inplace=True)`, unless under an `if`."""
    for statement in statements:
        match statement:
            case ast.Assign(targets=targets) | ast.Delete(targets=targets):
                yield from _roots(targets)
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target, value=ast.expr()):
                yield from _roots([target])
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method, keywords=keywords)):
                in_place = (k.arg == "inplace" and getattr(k.value, "value", 0) for k in keywords)
                if method.attr in _CHANGES_IN_PLACE or any(in_place):
                    yield from _roots([method])
            case ast.For(body=body) | ast.While(body=body) | ast.With(body=body):
                yield from written_by(body)


def _roots(targets: list[ast.expr]) -> Iterator[str]:
    for target in targets:
        while isinstance(target, ast.Attribute | ast.Subscript | ast.Starred):
            target = target.value
        if isinstance(target, ast.Name):
            yield target.id
        elif isinstance(target, ast.Tuple | ast.List):
            yield from _roots(target.elts)
