"""Keeps the kernel from holding on to large objects that the user's code has let go.

IPython remembers each result as `_`, `_3` and `Out[3]`, and the last exception with the variables
of all its frames. The latest large result and the exception last only until a cell begins that
does not mention them.
"""

import gc
import re
import sys
import traceback
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

_MAX_RESULTS = 100
_MAX_BYTES = 256 << 10
_MAX_OBJECTS = 2000
_MEASURABLE = {
    *("__main__", "builtins", "collections", "datetime", "decimal", "fractions", "numpy"),
    *("pandas", "pathlib", "pyarrow", "sympy", "uuid", "weakref", "zoneinfo"),
}
"""Other packages' objects may own memory that Python cannot see, so they count as large."""
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)
_LATEST = ("_", "__", "___")
_READS_A_RESULT = re.compile(r"(?<![\w.])(_{1,3}|_\d+|_oh|Out)\b(?!\s*(in\b|=(?!=)))")
_READS_THE_ERROR = re.compile(
    r"\b(debug|tb|pm|post_mortem|print_last|last_(exc|value|traceback))\b"
)
_MODULE_OF = vars(type)["__module__"]


class Results:
    """Drops IPython's references to large results and to the last exception."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._known_small: set[int] = set()
        """The numbers of the results that are small, and that no variable can make grow."""

    def begin_cell(self, code: str) -> None:
        shell = self._shell
        shell.last_execution_result = None
        if not _READS_THE_ERROR.search(code):
            # A frame that has failed is part of a cycle, which would wait for the collector.
            traceback.clear_frames(getattr(sys, "last_traceback", None))
            shell.InteractiveTB.tb = None
            for name in ("last_exc", "last_type", "last_value", "last_traceback"):
                vars(sys).pop(name, None)
        self._forget_large_results(spare_latest=bool(_READS_A_RESULT.search(code)))

    def _forget_large_results(self, *, spare_latest: bool) -> None:
        results = self._shell.history_manager.output_hist
        for number in list(results)[:-_MAX_RESULTS]:
            self._forget(number)
        for number in {*list(results)[: -1 if spare_latest else None]} - self._known_small:
            if not _is_small(results[number]):
                self._forget(number)
            elif not self._is_a_variable(results[number]):
                self._known_small.add(number)

    def _is_a_variable(self, result: object) -> bool:
        names = self._shell.user_ns.copy()
        return any(value is result and str(name)[:1] != "_" for name, value in names.items())

    def _forget(self, number: int) -> None:
        shell = self._shell
        result = shell.history_manager.output_hist.pop(number)
        self._known_small.discard(number)
        for name in (*_LATEST, f"_{number}"):
            # A value that is not among the hidden ones was assigned by the user.
            if shell.user_ns_hidden.get(name) is result:
                del shell.user_ns_hidden[name]
                if shell.user_ns.get(name) is result:
                    del shell.user_ns[name]
            if getattr(shell.displayhook, name, None) is result:
                setattr(shell.displayhook, name, "")


def _is_small(result: object) -> bool:
    """Returns whether all that the result keeps alive is small. It runs none of the user's code."""
    array = getattr(sys.modules.get("numpy"), "ndarray", ())
    waiting, seen, size = [result], set(), 0
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if id(value) in seen or issubclass(kind, _SHARED):
            continue
        seen.add(id(value))
        package = str(_MODULE_OF.__get__(kind)).partition(".")[0]
        if package not in _MEASURABLE:
            return False
        size += _own_bytes(value)
        if package == "pyarrow" and hasattr(kind, "get_total_buffer_size"):
            size += value.get_total_buffer_size()  # type: ignore[attr-defined]
        if size > _MAX_BYTES or len(seen) > _MAX_OBJECTS:
            return False
        waiting += gc.get_referents(value)
        if issubclass(kind, array):
            # The collector sees neither the array of which this is a view, nor its objects.
            plain = array.view(value, array)  # type: ignore[union-attr]
            waiting.append(vars(array)["base"].__get__(value))
            waiting += plain.flat[: _MAX_OBJECTS + 1].tolist() if plain.dtype.hasobject else ()
    return True


def _own_bytes(value: object) -> int:
    """Returns the object's size by a built-in `__sizeof__`, as one in Python may be the user's."""
    methods = (vars(base).get("__sizeof__") for base in type.mro(type(value)))
    return int(next(each for each in methods if type(each) is type(object.__sizeof__))(value))
