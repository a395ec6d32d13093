"""Turns each way in which a Go cell can fail into an error with a name and a line."""

import re
import signal

from kernelgate.guest.kernel import Content, failure

_COMPILER_MESSAGE = re.compile(r"^(?:\./)?cell\.go:(\d+)(?::\d+)?: (.*)", re.MULTILINE)
_CRASH = re.compile(r"(panic|fatal error): (.*)\n(?=(?:.*\n){0,40}?goroutine \d+ )")
_FRAME = re.compile(r"^\t(?:\./)?cell\.go:(\d+)", re.MULTILINE)
_MAX_NAMED = 5


def not_compiled(problems: list[Content]) -> Content:
    first, *others = problems
    details = [f"line {each['line']}: {each['message']}" for each in others]
    return failure("CompileError", first["message"], first["line"], *details)


def methods_in_use(types: list[str], holders: list[str]) -> Content:
    """Returns the error for a cell that changes methods which live values would still use."""
    named = ", ".join(types[:_MAX_NAMED])
    return failure(
        "CompileError",
        f"this cell changes the methods of {named}, but {', '.join(holders[:_MAX_NAMED])} would go"
        " on with the old ones, through an interface or a closure. Declare the type again in one"
        " cell with all its methods, and then make those values again",
    )


def of_cell(name: str, outcome: Content) -> Content:
    """Returns the error of a cell that panicked or exited, and otherwise an empty dict."""
    frames = outcome.get("frames", [])
    line = next((frame["line"] for frame in frames if frame["file"] == name), None)
    # Feedback can read frames as V8 writes them.
    trace = ["    at {function} ({file}:{line})".format_map(frame) for frame in frames]
    if "panic" in outcome:
        return failure("Panic", outcome["panic"], line, *trace)
    if code := outcome["exit_code"]:
        return failure("ExitError", f"exit status {code}", line, *trace)
    return {}


def of_build(printed: str) -> Content:
    """Returns the error of a whole program that did not compile."""
    if first := _COMPILER_MESSAGE.search(printed):
        return failure("CompileError", first[2], int(first[1]), *printed.splitlines())
    return failure("CompileError", printed.strip() or "the compiler was killed")


def of_program(code: int, printed: str) -> Content:
    """Returns the error of a whole program that failed, and otherwise an empty dict."""
    if code == 2 and (crash := _CRASH.search(printed)):
        frame = _FRAME.search(printed, crash.end())
        name = "Panic" if crash[1] == "panic" else "FatalError"
        return failure(name, crash[2], int(frame[1]) if frame else None)
    if code < 0:
        return failure("ExitError", f"signal: {signal.strsignal(-code)}".lower())
    return failure("ExitError", f"exit status {code}") if code else {}
