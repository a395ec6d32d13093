"""Turns a cell's text into Python, and changes no more of it than is necessary.

IPython tidies every cell as if it had been pasted from a terminal. It strips prompts and blank
lines' spaces, even inside strings and in the body of `%%writefile`.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager, cell_magic

_SHELL_COMMAND = re.compile(r"(cat|cd|cp|history|ls|mkdir|mv|pip|pwd|rm|who|whos)(\s|$)")
"""These magics work without a `%`, even in a line that is also valid Python."""
_BLANK_LINES = re.compile(r"([ \t]*\r?\n)*")
_PROMPT = re.compile(r"\s*In \[\d+\]: ")
_LINE = re.compile(r".*\n")


class Transformer(TransformerManager):
    """Applies IPython's transformations only as far as the cell needs them."""

    def transform_cell(self, cell: str) -> str:
        """Returns the least changed form that is valid Python. Each line keeps its number."""
        cell = cell.removeprefix("\ufeff")
        for candidate in self._candidates(cell if cell.endswith("\n") else f"{cell}\n"):
            if is_python(candidate):
                break
        return candidate

    def _candidates(self, cell: str) -> Iterator[str]:
        """Yields the cell as it is, then with its magics expanded, then fully transformed."""
        yield cell
        body = _BLANK_LINES.sub("", cell, count=1)
        blank_lines = "\n" * (cell.count("\n") - body.count("\n"))
        lines = _LINE.findall(body)
        yield blank_lines + "".join(self.do_token_transforms(cell_magic(lines)))
        yield blank_lines + super().transform_cell(body)


def is_python(text: str) -> bool:
    """Returns whether the text parses. A pasted `In [1]: x` does, but is not counted."""
    if _PROMPT.match(text):
        return False
    try:
        _compile_quietly(text, "<cell>", ast.PyCF_ONLY_AST)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    return True


def may_be_automagic(text: str) -> bool:
    """Returns whether IPython may treat the text as a magic that lacks its `%`.

    Left to itself, it would do so for `reset()` or `history[0]`, where a script has a NameError.
    """
    return bool(_SHELL_COMMAND.match(text)) or not is_python(text)


def drop_stray_strings(statements: list[ast.stmt]) -> None:
    """Replaces the bare constants in the middle of a cell with `pass`.

    Each statement is compiled as a module, so any bare string would become `__doc__`.
    """
    for index, statement in enumerate(statements[1:-1], 1):
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            statements[index] = ast.copy_location(ast.Pass(), statement)


def check_syntax(statements: list[ast.stmt], filename: str, flags: int) -> None:
    """Compiles the whole cell, so that none of it runs if it has a stray `return` or the like.

    IPython compiles and runs one statement at a time.
    """
    _compile_quietly(ast.Module(statements, []), filename, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def _compile_quietly(source: Any, filename: str, flags: int) -> None:
    """Compiles without warnings, which IPython gives when it compiles the code again."""
    with warnings.catch_warnings(action="ignore"):
        compile(source, filename, "exec", flags, dont_inherit=True)
