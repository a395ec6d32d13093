"""Turns a program that calls tools as plain functions into a command.

The functions' names are those that LibreChat has told the model.
"""

import json
import keyword
import re
import secrets
import shlex
from collections.abc import Collection

_RUNNER = "/srv/kernelspecs/python/with_tools.py"
_RESERVED_IN_BASH = frozenset(
    "if then else elif fi case esac for while until do done in function select time coproc "  # noqa: SIM905
    "declare typeset local readonly export unset".split()
)
_ALL_DEFINED = 32
"""Up to this many tools, each gets a function, whether or not the code names it."""
_ADDED_TO_BASH = ': &\nwait "$!"\n'
"""LibreChat puts this before the model's code, whose lines must keep their numbers."""


def python(code: str, tools: Collection[str]) -> str:
    """Returns the command that runs Python code with each tool as a function."""
    functions = json.dumps(_function_names(code, tools, r"[-\s]", keyword.kwlist))
    end = f"END_{secrets.token_hex(8)}"
    return f"python3 {_RUNNER} {shlex.quote(functions)} 3<<'{end}'\n{code}\n{end}"


def bash(code: str, tools: Collection[str]) -> str:
    """Returns the code with a function for each tool. Inputs may be long, so they are piped."""
    functions = "".join(
        f'{function}() {{ builtin printf %s "${{1:-"{{}}"}}" | '
        f"command tools {shlex.quote(name)} -; }}; builtin export -f {function}; "
        for function, name in _function_names(code, tools, r"[-\s.]", _RESERVED_IN_BASH).items()
    )
    return functions + code.removeprefix(_ADDED_TO_BASH)


def _function_names(
    code: str, tools: Collection[str], gap: str, reserved: Collection[str]
) -> dict[str, str]:
    """Returns each tool by its function's name. Of many, it keeps those that the code names."""
    functions = {}
    for name in tools:
        function = re.sub(r"[^a-zA-Z0-9_]", "", re.sub(gap, "_", name))
        function = f"_{function}" if function[:1].isdigit() else function
        function = f"{function}_tool" if function in reserved else function
        if function and (len(tools) <= _ALL_DEFINED or function in code):
            functions[function] = name
    return functions
