"""The interpreter keeps a cell's methods to itself, so packages that look for one miss it."""

import re
from typing import Any

from kernelgate_go.cell import Cell

_SOUGHT = re.compile(r"String|GoString|Format|Error|(?:Unm|M)arshal(?:JSON|Text|XML)")
_SEEKERS = {"fmt", "log", "json", "xml", "template"}
_MAX_CHARS = 100


class UnseenMethods:
    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}
        """Such a method, for each type that has one and for what was declared with that type."""

    def warnings(self, cell: Cell, variables: list[dict[str, Any]]) -> list[str]:
        """Precondition: the cell has compiled."""
        declared = {kind: f"{kind}.{n}" for kind, n in cell.methods if _SOUGHT.fullmatch(n)}
        if errors := [method for method in declared.values() if method.endswith(".Error")]:
            # Such a value is nearly always held as an `error`.
            declared["error"] = errors[0]
        self._by_name |= declared
        for variable in variables:
            if found := self._among(re.findall(r"\w+", variable["type"])):
                self._by_name[variable["name"]] = found[0]
            else:
                self._by_name.pop(variable["name"], None)
        words = re.findall(r"\w+", cell.code)
        used = self._among(words) if _SEEKERS.intersection(words) else []
        if not (methods := list(dict.fromkeys([*declared.values(), *used]))):
            return []
        return [
            "In an interpreted cell, fmt, log and json treat a value as if it had no method such as"
            f" {', '.join(methods)[:_MAX_CHARS]}. Call the method yourself, or write a whole"
            " program, with `package main` and `func main`."
        ]

    def _among(self, names: list[str]) -> list[str]:
        return [self._by_name[name] for name in names if name in self._by_name]
