"""Turns a cell into Python, and changes no more of its text than that takes.

IPython tidies every cell as if it had been pasted from a terminal. It strips prompts and blank
lines' spaces, also inside strings and in the body of `%%writefile`.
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
    def transform_cell(self, cell: str) -> str:
        """Gives the first reading that is valid Python. Each line keeps its number."""
        cell = cell.removeprefix("\ufeff")
        for reading in self._readings(cell if cell.endswith("\n") else f"{cell}\n"):
            if is_python(reading):
                break
        return reading

    def _readings(self, cell: str) -> Iterator[str]:
        yield cell
        body = _BLANK_LINES.sub("", cell, count=1)
        blank_lines = "\n" * (cell.count("\n") - body.count("\n"))
        lines = _LINE.findall(body)
        yield blank_lines + "".join(self.do_token_transforms(cell_magic(lines)))
        yield blank_lines + super().transform_cell(body)


def is_python(text: str) -> bool:
    """Python would read a pasted `In [1]: x` as an annotation, which nobody means."""
    if _PROMPT.match(text):
        return False
    try:
        _compile_quietly(text, "<cell>", ast.PyCF_ONLY_AST)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    return True


def may_be_automagic(text: str) -> bool:
    """IPython would take `reset()` or `history[0]` for a magic, where a script has a NameError."""
    return bool(_SHELL_COMMAND.match(text)) or not is_python(text)


def drop_stray_strings(statements: list[ast.stmt]) -> None:
    """Each statement is compiled as a module, so any bare string would become `__doc__`."""
    for index, statement in enumerate(statements[1:-1], 1):
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            statements[index] = ast.copy_location(ast.Pass(), statement)


def check_syntax(statements: list[ast.stmt], filename: str, flags: int) -> None:
    """IPython compiles one statement at a time, so it would run those ahead of a stray `return`."""
    _compile_quietly(ast.Module(statements, []), filename, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def _compile_quietly(source: Any, filename: str, flags: int) -> None:
    """IPython compiles the code again, and gives its warnings then."""
    with warnings.catch_warnings(action="ignore"):
        compile(source, filename, "exec", flags, dont_inherit=True)
