"""Finds the shell's variables and functions that cells have made or changed."""

from typing import Any, NamedTuple

from kernelgate_bash.shell import Shell

_MAX_CHANGED = 20
_MAX_LISTED = 500
_MAX_CHARS = 100
_TYPES = {
    "A": "associative array",
    "a": "array",
    "i": "integer",
    "n": "reference",
    "f": "function",
}
_NOT_THE_USERS = ("PWD", "OLDPWD")


class _Variable(NamedTuple):
    """One row of `__kg_variables`. `start` holds the first characters of the value."""

    name: str
    attributes: str
    size: str
    start: str

    def describe(self) -> dict[str, Any]:
        kind = next((name for flag, name in _TYPES.items() if flag in self.attributes), "string")
        shape = None if kind == "integer" else self.size or None
        return {"name": self.name[:_MAX_CHARS], "type": kind, "shape": shape}


class Variables:
    """Compares the shell's variables and functions between cells."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._now = self._read()
        self._given = set(self._now.values())
        """The variables that the shell started with or the server set. They may be secret."""

    def changes(self) -> dict[str, Any]:
        """Returns the reply's fields for what has changed since the last call."""
        before, self._now = self._now, self._read()
        changed = [each for key, each in self._now.items() if before.get(key) != each]
        deleted = [each.name[:_MAX_CHARS] for key, each in before.items() if key not in self._now]
        return {
            "variables": [each.describe() for each in changed[:_MAX_CHANGED]],
            "deleted_variables": deleted[:_MAX_CHANGED],
        }

    def hide(self, names: set[str]) -> None:
        """Keeps variables that the server has just set out of changes and listings.

        Each stays hidden only until a cell changes it.
        """
        self._now = self._read()
        self._given = {each for each in self._given if each.name not in names}
        self._given |= {each for each in self._now.values() if each.name in names}

    def list_all(self) -> list[dict[str, Any]]:
        """Returns the variables and functions that cells have made or changed, with previews."""
        own = [each for each in self._now.values() if each not in self._given]
        return [each.describe() | {"value": _preview(each)} for each in own[:_MAX_LISTED]]

    def _read(self) -> dict[str, _Variable]:
        *fields, functions = self._shell.ask("__kg_variables").split("\0")
        rows = [_Variable(*fields[at : at + 4]) for at in range(0, len(fields) - 3, 4)]
        found = {row.name: row for row in rows if row.name not in _NOT_THE_USERS}
        return found | {f"{name}()": _Variable(name, "f", "", "") for name in functions.split()}


def _preview(variable: _Variable) -> str | None:
    if not variable.size:
        return None
    return variable.start[:_MAX_CHARS] + "…" * (len(variable.start) > _MAX_CHARS)
