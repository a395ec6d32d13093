"""Stands in for the file that a script has and a cell lacks.

It serves `sys.argv`, `__file__`, `inspect.getsource`, `pytest.main([__file__])`, and the children
of multiprocessing's `spawn` and `forkserver`, which import the main script to find its functions.
"""

import ast
import contextlib
import functools
import hashlib
import re
import sys
from linecache import getlines
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from kernelgate_python import modules
from kernelgate_python.imports import after_import

PATH = f"{modules.WORKING_DIRECTORY}/cell.py"
_FOLDER = Path("/tmp/.cells")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def install() -> None:
    sys.argv = [PATH]
    after_import("inspect", _adjust_inspect)
    after_import("multiprocessing", _adjust_start_method)
    after_import("multiprocessing.spawn", _adjust_spawn)
    after_import("pytest", _adjust_pytest)


def begin_cell(shell: InteractiveShell, code: str) -> None:
    """Defines `__file__`, but only for code that names it, as libraries expect a real file."""
    if "__file__" in code:
        shell.user_ns.setdefault("__file__", PATH)


def has_main_guard(statements: list[ast.stmt]) -> bool:
    """Returns whether the cell tests `__name__`, which marks it as a whole program."""
    return any(isinstance(s, ast.If) and "__name__" in ast.unparse(s.test) for s in statements)


def _adjust_inspect(inspect: Any) -> None:
    """Lets `inspect` find a class in its cell. It would look in the file of `__main__`."""
    find = inspect.getfile

    @functools.wraps(find)
    def getfile(object: Any) -> Any:
        is_own = isinstance(object, type) and object.__module__ == "__main__"
        return (is_own and _cell_of(object)) or find(object)

    inspect.getfile = getfile


def _cell_of(kind: type) -> str | None:
    """Returns the file name of the cell that defined the class.

    A method's code names its cell. Otherwise it is the latest with such a class on that line.
    """
    cells = list(InteractiveShell.instance().compile._filename_map)
    codes = (getattr(each, "__code__", None) for each in vars(kind).values())
    own = [c.co_filename for c in codes if c and c.co_qualname.startswith(f"{kind.__qualname__}.")]
    start = re.compile(rf"(\s*@(?s:.*?))?\s*class {re.escape(kind.__name__)}\b")
    line = vars(kind).get("__firstlineno__", 1)
    candidates = (*(name for name in own if name in cells), *reversed(cells))
    return next((n for n in candidates if start.match("".join(getlines(n)[line - 1 :]))), None)


def _adjust_start_method(multiprocessing: Any) -> None:
    """Lets each cell set the start method, which a script may do only once."""
    choose = multiprocessing.set_start_method

    @functools.wraps(choose)
    def choose_again(method: str | None, force: bool = False) -> None:
        choose(method, force or sys._getframe(1).f_globals.get("__name__") == "__main__")

    multiprocessing.set_start_method = choose_again


def _adjust_spawn(spawn: Any) -> None:
    prepare = spawn.get_preparation_data

    @functools.wraps(prepare)
    def prepare_with_script(name: str) -> Any:
        return {**prepare(name), "init_main_from_path": _write_script()}

    spawn.get_preparation_data = prepare_with_script


def _adjust_pytest(pytest: Any) -> None:
    main = pytest.main

    @functools.wraps(main)
    def main_with_fresh_modules(args: Any = None, *rest: Any, **options: Any) -> Any:
        if isinstance(args, list) and any(str(each).startswith(PATH) for each in args):
            script = _write_script(for_pytest=True)
            args = [str(each).replace(PATH, script) for each in args]
        with modules.fresh_modules():
            return main(args, *rest, **options)

    pytest.main = main_with_fresh_modules


def _write_script(*, for_pytest: bool = False) -> str:
    """Writes a script of the earlier cells' definitions and this cell, and returns its path.

    No other code of the earlier cells runs again. A cell that does not look at `__name__` was not
    written to be imported, so it too contributes only its definitions.
    """
    shell: Any = InteractiveShell.instance()
    cell: list[ast.stmt] = shell.statements or []
    earlier: list[ast.stmt] = []
    for source in shell.history_manager.input_hist_parsed:
        with contextlib.suppress(SyntaxError, ValueError):
            earlier += filter(_only_defines, ast.parse(source).body)
    if for_pytest:
        earlier = [s for s in earlier if not getattr(s, "name", "").lower().startswith("test")]
    guarded = has_main_guard(cell)
    own = [ast.unparse(s) for s in cell if guarded or _only_defines(s)]
    futures = [ast.unparse(s) for s in (*earlier, *cell) if _is_future_import(s)]
    lines = list(futures)
    for statement in earlier:
        if not _is_future_import(statement):
            attempt: Any = ast.parse("try: pass\nexcept Exception: pass").body[0]
            attempt.body = [statement]
            lines.append(ast.unparse(attempt))
    lines += [line for line in own if line not in futures]
    text = ast.unparse(_InlineFileName().visit(ast.parse("\n".join(lines))))
    path = _FOLDER / f"cell_{hashlib.sha256(text.encode()).hexdigest()[:8]}.py"
    if not path.exists():
        _FOLDER.mkdir(exist_ok=True)
        path.write_text(text)
    return str(path)


class _InlineFileName(ast.NodeTransformer):
    """Replaces reads of `__file__` with `PATH`. pytest checks the module's real `__file__`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = node.id == "__file__" and isinstance(node.ctx, ast.Load)
        return ast.Constant(PATH) if is_read else node


def _is_future_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return not any(isinstance(node, ast.Call | ast.Await) for node in ast.walk(statement))
    return isinstance(statement, _DEFINITIONS)
