"""Writes a command with its `cwd`, `env`, `stdin` and `user` as one script that does the same.

The script lacks the values of `env`, which may be keys. It takes them from its own environment, and
stops with the name of one that is missing there.
"""

import posixpath
import re
import shlex

from kernelgate.guest.spawning import WORK_DIR
from kernelgate.schemas.commands import Invocation


def script(invocation: Invocation) -> str:
    command, cwd, env, stdin = invocation.command, invocation.cwd, invocation.env, invocation.stdin
    if not (cwd or env or stdin or invocation.user):
        return command
    words = ["sudo", "-EH", "-u", invocation.user] if invocation.user else []
    words += ["env", "-C", posixpath.join(WORK_DIR, cwd)] if cwd else []
    # Bash can refer only to a variable whose name is an identifier. It passes the others on.
    names = (name for name in env or () if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII))
    required = "".join(f'{name}="${{{name}?}}" ' for name in names)
    line = required + shlex.join([*words, "bash", "-c", command])
    if not stdin:
        return f"{line} </dev/null"
    # Bash cannot hold a NUL in a word.
    pieces = stdin.split("\0")
    layout = "\\0".join(["%s"] * len(pieces))
    return f"{shlex.join(['printf', layout, *pieces])} | {line}"
