"""gophernotes calls every failure ERROR. These give it a name and a line of the cell."""

import re
from typing import Any

_INTERPRETER_POSITION = re.compile(r"repl\.go:(\d+):\d+: ")
_COMPILER_MESSAGE = re.compile(r"^(?:\./)?cell\.go:(\d+)(?::\d+)?: (.*)", re.MULTILINE)
_CRASH = re.compile(r"(panic|fatal error): (.*)\n(?=(?:.*\n){0,40}?goroutine \d+ )")
_FRAME = re.compile(r"^\t(?:\./)?cell\.go:(\d+)", re.MULTILINE)
_AS_A_PROGRAM = "A cell with `package main` and `func main` goes to the Go compiler instead."


def failure(name: str, message: str, line: int | None = None, detail: str = "") -> dict[str, Any]:
    return {
        "status": "error",
        "ename": name,
        "evalue": message,
        "traceback": [f"{name}: {message}", *detail.splitlines()],
        "line": line or None,
    }


def missing_package(path: str, line: int) -> dict[str, Any]:
    message = f'The interpreter has no package "{path}". {_AS_A_PROGRAM}'
    return failure("CompileError", f"{message} That has the whole standard library.", line)


def not_compiled(said: str, code: str) -> dict[str, Any]:
    position = _INTERPRETER_POSITION.match(said)
    # The rewritten cell has one more line in front, and may have one behind.
    line = min(int(position[1]) - 1, code.rstrip().count("\n") + 1) if position else None
    message = _INTERPRETER_POSITION.sub("", said)
    hint = f"If this is valid Go, it is a gap in the interpreter. {_AS_A_PROGRAM}"
    return failure("CompileError", message, line, hint)


def panicked(said: str, line: int) -> dict[str, Any]:
    """A position in the message is that of the last thing compiled, and not of the panic."""
    return failure("Panic", _INTERPRETER_POSITION.sub("", said), line)


def of_program(said: str) -> dict[str, Any]:
    ending, _, printed = said.partition("\n")
    if ending.startswith("build: "):
        if first := _COMPILER_MESSAGE.search(printed):
            return failure("CompileError", first[2], int(first[1]), printed)
        return failure("CompileError", printed.strip() or ending)
    if ending == "exit status 2" and (crash := _CRASH.search(printed)):
        frame = _FRAME.search(printed, crash.end())
        name = "Panic" if crash[1] == "panic" else "FatalError"
        return failure(name, crash[2], int(frame[1]) if frame else None)
    return failure("ExitError", ending)
