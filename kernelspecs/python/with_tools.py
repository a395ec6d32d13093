"""Runs a LibreChat program, which may use top-level `await` and call its tools as functions.

Its argument is JSON that maps each function's name to its tool's. The code is on descriptor 3.
"""

import ast
import asyncio
import contextlib
import inspect
import json
import linecache
import os
import sys
import traceback
from types import ModuleType
from typing import Any

from kernelgate_python.tools import Tool, ToolError

_FILE = "main.py"


def main() -> None:
    with open(3, encoding="utf-8") as source:
        code = source.read()
    program = ModuleType("__main__")
    vars(program).update(asyncio=asyncio, json=json, ToolError=ToolError)
    for function, name in json.loads(sys.argv[1]).items():
        tool = Tool({"name": name, "description": None, "input_schema": None})
        setattr(program, function, tool.aio)
    here, sys.path[0], sys.argv[:] = sys.path[0], os.getcwd(), [_FILE]
    sys.modules["__main__"] = program
    linecache.cache[_FILE] = (len(code), None, code.splitlines(keepends=True), _FILE)
    try:
        if inspect.iscoroutine(running := eval(_compile(code), vars(program))):
            asyncio.run(running)
    except Exception as error:
        shown = traceback.TracebackException.from_exception(error)
        ours = (here, os.path.dirname(asyncio.__file__), ast.__file__)
        shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
        sys.stderr.writelines(shown.format())
        sys.exit(1)


def _compile(code: str) -> Any:
    """Compiles the code, inside an async function if it does not compile at the top level.

    LibreChat tells a model that its code is wrapped in a function, so the code may use `return`.
    """
    tree = ast.parse(code, _FILE)
    with contextlib.suppress(SyntaxError):
        return compile(tree, _FILE, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    wrapped = ast.parse("async def __program__(): pass\nawait __program__()")
    assert isinstance(wrapped.body[0], ast.AsyncFunctionDef)
    wrapped.body[0].body = tree.body
    return compile(wrapped, _FILE, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


main()
