"""Works out the error's name, line and traceback for a cell whose status is not 0."""

import os
import re
from typing import Any, NamedTuple

from kernelgate.guest.kernel import failure
from kernelgate_bash.shell import CellResult

_MAX_FRAMES = 20
_FRAME = re.compile(r"^(\d+) (\S+) (.+)", re.M)
_UNTRAPPED = re.compile(r"&&|^\s*(?:!|return)\s")
"""Matches the commands whose failure Bash's ERR trap does not see."""
_BASH_ERROR = re.compile(
    r"^(?P<file>\S+): line (?P<line>\d+): (?P<text>.*)\n(?:\1: line \2: `.*\n)?\Z", re.M
)
"""Matches an error message of Bash's own at the end of stderr. A second line may quote the code."""
_SYNTAX = re.compile(r"syntax error|unexpected EOF|unexpected (?:token|argument)")


class _Frame(NamedTuple):
    """One frame of the call stack of a failed command."""

    line: int
    file: str
    function: str

    def __str__(self) -> str:
        """Formats the frame as V8 does, which is a form that the server's feedback can parse."""
        is_cell = self.file.startswith("cell-")
        place = f"{self.file if is_cell else os.path.normpath(self.file)}:{self.line}"
        return (
            f"    at {place}" if self.function == "source" else f"    at {self.function} ({place})"
        )


def describe_failure(name: str, code: str, result: CellResult) -> dict[str, Any]:
    """Returns the error content for a cell that failed or was interrupted."""
    status, left_early, noted_status, trace = result.report
    lines = code.rstrip().split("\n")
    last = max(n for n, text in enumerate(lines, 1) if text.strip()[:1] not in ("", "#"))
    frames = [
        _Frame(int(line), file, function)
        for line, function, file in _FRAME.findall(trace)
        if not file.startswith(("/srv/", "/proc/"))
    ]
    own = [frame.line for frame in frames if frame.file == name]
    untrapped = own and own[-1] < last and _UNTRAPPED.search(lines[last - 1])
    if not left_early and (noted_status != status or untrapped):
        # The cell went on from that failure, so it is not why the cell ended.
        frames, own = [], []
    line = min(own[0], last) if own else None
    shown = map(str, frames[:_MAX_FRAMES])
    if result.interrupted:
        return failure("Interrupted", "execution was interrupted", line, *shown)

    message = f"exit status {status}"
    bash_error = _BASH_ERROR.search(result.stderr)
    if bash_error and bash_error["file"] == name:
        if status == "2" and _SYNTAX.search(bash_error["text"]):
            return failure(
                "SyntaxError", bash_error["text"], min(int(bash_error["line"]), len(lines))
            )
        if line in (None, int(bash_error["line"])):
            line, message = int(bash_error["line"]), f"{message}: {bash_error['text']}"
    return failure("ExitError", message, line or last, *shown)
