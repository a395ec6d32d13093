"""Runs the body of `%%bash` as a script file.

IPython would write it to the shell's standard input, where the first command that reads its input
takes the rest of the script. It would also wait for every job that the script leaves running.
"""

import contextlib
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from kernelgate_python.streams import Stream

_SHELLS = ("bash", "dash", "sh", "zsh")
_FOLDER = "/dev/shm/.cells"
"""Scripts are written here, off the session's disk, which may be full."""


@contextlib.contextmanager
def as_a_file(shell: Any, magic: str, line: str, body: str) -> Iterator[tuple[str, str, str]]:
    """Yields the magic, line and body to run instead. Other interpreters' stay as they are."""
    words = shlex.split(shell.var_expand(line))
    words = words if magic == "script" else [magic, *words]
    options, command = shell.find_cell_magic("script").parser.parse_known_args(words)
    if not command or os.path.basename(command[0]) not in _SHELLS:
        yield magic, line, body
        return
    os.makedirs(_FOLDER, exist_ok=True)
    descriptor, path = tempfile.mkstemp(prefix="cell-", dir=_FOLDER)
    with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
        # The shell starts it by its bare name, so that `dirname "$0"` is the working directory.
        file.write(f"cd -- {shlex.quote(os.getcwd())}; {body}")
    flags, arguments = _split_at_input(command)
    start = shlex.join([*flags, os.path.basename(path), *arguments])
    for number, stream, variable in ((1, sys.stdout, options.out), (2, sys.stderr, options.err)):
        if isinstance(stream, Stream) and not (variable or options.bg):
            start += f" {number}>/proc/{os.getpid()}/fd/{number}"
    own = [f"--{name}={value}" for name in ("out", "err", "proc") if (value := vars(options)[name])]
    own += ["--bg"] * options.bg
    try:
        yield "script", shlex.join(["sh", *own]), f"cd {_FOLDER} && exec {start} </dev/null"
    finally:
        if not options.bg:
            os.unlink(path)


def _split_at_input(command: list[str]) -> tuple[list[str], list[str]]:
    """Splits a command such as `bash -e -s a b` into the words before and after `-s`."""
    if "-s" not in command:
        return command, []
    at = command.index("-s")
    return command[:at], command[at + 1 + (command[at + 1 : at + 2] == ["--"]) :]
