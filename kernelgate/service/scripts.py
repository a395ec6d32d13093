"""A command with its `cwd`, `env` and `stdin`, as one script that does the same."""

import posixpath
import shlex

from kernelgate.guest.spawning import WORK_DIR
from kernelgate.schemas.commands import Invocation


def script(invocation: Invocation) -> str:
    command, cwd, env, stdin = invocation.command, invocation.cwd, invocation.env, invocation.stdin
    if not (cwd or env or stdin):
        return command
    words = ["env", "-C", posixpath.join(WORK_DIR, cwd)] if cwd else ["env"] if env else []
    if env:
        words += ["--", *(f"{name}={value}" for name, value in env.items())]
    line = shlex.join([*words, "bash", "-c", command])
    if not stdin:
        return f"{line} </dev/null"
    # Bash cannot hold a NUL in a word.
    pieces = stdin.split("\0")
    layout = "\\0".join(["%s"] * len(pieces))
    return f"{shlex.join(['printf', layout, *pieces])} | {line}"
