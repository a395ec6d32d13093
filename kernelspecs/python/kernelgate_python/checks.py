"""Judges a try's check that has ended without an exception, by its final expression."""

import ast
import dis
import inspect
import re
import sys
from collections.abc import Awaitable, Iterator
from typing import Any

_ASSERTS = re.compile(r"_?assert", re.IGNORECASE)
_MAY_ASSERT = re.compile(r"(^|_)(check|ensure|expect|test|validate|verify)(s?$|s?_|[A-Z0-9])")
_RETURNS_AN_EXIT_CODE = ("os.system", "subprocess.call")
_RUNS_A_COMMAND = re.compile(r"get_ipython\(\)\.(system\(|run_cell_magic\('(ba)?sh')")
_TEST_RESULTS: dict[tuple[str, str], Any] = {
    ("doctest", "TestResults"): lambda results: not results.failed,
    ("pytest", "ExitCode"): lambda code: code == 0,
    ("subprocess", "CompletedProcess"): lambda process: process.returncode == 0,
    ("unittest", "TestProgram"): lambda program: program.result.wasSuccessful(),
    ("unittest", "TestResult"): lambda result: result.wasSuccessful(),
}
"""The test of success for each type of test result, whose truth value does not show it."""


def verdict(
    statements: list[ast.stmt], values: list[object], namespace: dict[str, Any]
) -> dict[str, object]:
    """Returns the `check` field of the reply. `values` holds the final expression's value.

    It is empty if the last statement ended the program, as `unittest.main()` does.
    """
    if not (values and statements and isinstance(statements[-1], ast.Expr)):
        return {"passed": True}
    final, value = statements[-1].value, values[0]
    try:
        reason = _failure_reason(
            final.value if isinstance(final, ast.Await) else final, value, namespace
        )
    except BaseException as error:
        kind = type(value).__name__
        reason = f"The check's value is ambiguous: this {kind} is neither true nor false. {error}"
    return {"passed": reason is None, "reason": reason and reason[:300]}


def _failure_reason(final: ast.expr, value: Any, namespace: dict[str, Any]) -> str | None:
    """Returns why the check fails, or None. Raises if the value has no truth value."""
    kind = type(value).__name__
    callee = ast.unparse(final.func) if isinstance(final, ast.Call) else ""
    if value is None:
        if _RUNS_A_COMMAND.match(ast.unparse(final)) or _is_an_assertion(callee, namespace):
            return None
        return "The check's value is None. End it with something true, or with `assert`."
    for (module, name), succeeded in _TEST_RESULTS.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return None if succeeded(value) else f"The check's {kind} reports a failure."
    if callee in _RETURNS_AN_EXIT_CODE:
        return f"The check's command ended with the status {value}." if value else None
    if isinstance(value, Awaitable | Iterator) or inspect.isroutine(value):
        return f"The check's value is ambiguous: it is a {kind}, whose code has not run."
    if _has_several_truths(value):
        return f"The check's value is ambiguous: this {kind} has several. Use `all` or `any`."
    return None if value else f"The check's value is false: {repr(value)[:100]}"


def _has_several_truths(value: object) -> bool:
    """Returns whether the value is a list with a False, or an array without `__bool__`.

    Python would take these as true. numpy's and pandas' arrays raise instead.
    """
    if isinstance(value, list | tuple):
        return any(type(each).__name__ == "bool" and not each for each in value)
    return hasattr(type(value), "__array__") and not hasattr(type(value), "__bool__")


def _is_an_assertion(callee: str, namespace: dict[str, Any]) -> bool:
    """Returns whether the called function is one that raises on failure, judging by its name.

    A name such as `check_x` does not count if the function can return a value.
    """
    first, *attributes = names = callee.split(".")
    if _ASSERTS.match(names[-1]):
        return True
    if not _MAY_ASSERT.search(names[-1]):
        return False
    function = namespace.get(first)
    for name in attributes:
        function = getattr(function, name, None)
    code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
    return code is None or not _returns_a_value(code)


def _returns_a_value(code: Any) -> bool:
    return any(
        each.opname == "RETURN_VALUE" or (each.opname == "RETURN_CONST" and each.argval is not None)
        for each in dis.get_instructions(code)
    )
