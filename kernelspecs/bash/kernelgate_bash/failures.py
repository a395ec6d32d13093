"""Gives a cell that ended with a status other than 0 a name, a line and a traceback."""

import os
import re
from typing import Any, NamedTuple

from kernelgate.guest.kernel import failure
from kernelgate_bash.shell import Ending

_MAX_FRAMES = 20
_FRAME = re.compile(r"^(\d+) (\S+) (.+)", re.M)
_UNTRAPPED = re.compile(r"&&|^\s*(?:!|return)\s")
"""Commands whose failure Bash's ERR trap does not see."""
_COMPLAINT = re.compile(
    r"^(?P<file>\S+): line (?P<line>\d+): (?P<text>.*)\n(?:\1: line \2: `.*\n)?\Z", re.M
)
"""Bash's own message, if that is the last that the cell said. A second line may quote the code."""
_SYNTAX = re.compile(r"syntax error|unexpected EOF|unexpected (?:token|argument)")


class _Frame(NamedTuple):
    line: int
    file: str
    function: str

    def __str__(self) -> str:
        """As V8 writes a frame, which feedback can read."""
        is_cell = self.file.startswith("cell-")
        place = f"{self.file if is_cell else os.path.normpath(self.file)}:{self.line}"
        return (
            f"    at {place}" if self.function == "source" else f"    at {self.function} ({place})"
        )


def of_cell(name: str, code: str, ending: Ending) -> dict[str, Any]:
    status, left, noted_status, trace = ending.report
    lines = code.rstrip().split("\n")
    last = max(n for n, text in enumerate(lines, 1) if text.strip()[:1] not in ("", "#"))
    frames = [
        _Frame(int(line), file, function)
        for line, function, file in _FRAME.findall(trace)
        if not file.startswith(("/srv/", "/proc/"))
    ]
    own = [frame.line for frame in frames if frame.file == name]
    untrapped = own and own[-1] < last and _UNTRAPPED.search(lines[last - 1])
    if not left and (noted_status != status or untrapped):
        # The cell went on from that failure, so it is not why the cell ended.
        frames, own = [], []
    line = min(own[0], last) if own else None
    shown = map(str, frames[:_MAX_FRAMES])
    if ending.interrupted:
        return failure("Interrupted", "execution was interrupted", line, *shown)

    message = f"exit status {status}"
    said = _COMPLAINT.search(ending.stderr)
    if said and said["file"] == name:
        if status == "2" and _SYNTAX.search(said["text"]):
            return failure("SyntaxError", said["text"], min(int(said["line"]), len(lines)))
        if line in (None, int(said["line"])):
            line, message = int(said["line"]), f"{message}: {said['text']}"
    return failure("ExitError", message, line or last, *shown)
