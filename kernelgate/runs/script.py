"""Turns a whole program into a shell command, so that a session can run it beside its files."""

import dataclasses
import hashlib
import shlex
from collections.abc import Mapping, Sequence

from kernelgate.errors import TooLarge
from kernelgate.guest.spawning import BUILD_DIR
from kernelgate.runs.toolchains import Toolchain
from kernelgate.schemas.commands import MAX_STDIN_BYTES, Invocation
from kernelgate.schemas.executions import MAX_CODE_BYTES
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.runs import RunLimits

_STACK_MB = 7
"""The stack size that a runtime is told. It must reach that before a command's limit of 8 MB."""


def as_command(toolchain: Toolchain, code: str, args: Sequence[str], limits: Limits) -> Invocation:
    """Returns a shell command that writes the source, compiles it, runs it and cleans up.

    The source is a hidden file in the working directory, so that the program can import from there.
    """
    if (size := len(code.encode())) > MAX_STDIN_BYTES:
        raise TooLarge(f"code: {size} bytes is over the limit of {MAX_STDIN_BYTES}", field="code")
    source = f".{toolchain.traits.source}"
    traits = toolchain.traits.model_copy(update={"source": source})
    hidden = dataclasses.replace(toolchain, traits=traits)
    limits = RunLimits(**limits.model_dump(), stack_mb=_STACK_MB)

    before = ["set -e", f"trap 'rm -rf {source} {BUILD_DIR}' EXIT"]
    after = [f"rm -rf {BUILD_DIR}; mkdir {BUILD_DIR}"] if traits.compiler.commands else []
    env = {name: hidden.expand(value, limits) for name, value in traits.compiler.env.items()}
    for command in traits.compiler.commands:
        after.append(f"{_line(env, hidden.compiler_command(command, limits, ()))} >&2")
    after.append(_line(hidden.env(limits), [*hidden.command(limits), *args]))

    end = f"END_{hashlib.sha256(code.encode()).hexdigest()[:16]}"
    shown = "\n".join([*before, f"cat >{source} <<'{end}'", code.removesuffix("\n"), end, *after])
    # In the command, the code is part of the session's history. What cannot be there is input.
    if len(shown.encode()) <= MAX_CODE_BYTES and "\0" not in code:
        return Invocation(command=shown)
    return Invocation(command="\n".join([*before, f"cat >{source}", *after]), stdin=code)


def _line(env: Mapping[str, str], words: Sequence[str]) -> str:
    return shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *words])
