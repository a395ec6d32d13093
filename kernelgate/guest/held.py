"""Holds a Python interpreter that was started before its program is known.

A template for runs can then contain an interpreter that has already started up. The interpreter
writes `READY` to stdout, and then reads the program's start options from stdin.
"""

import marshal
import os
import sys

from kernelgate.guest import spawning

HOLD = "KERNELGATE_HOLD"
"""The variable that tells an interpreter's `sitecustomize` to call `wait`."""
READY = b"\x06"
LENGTH_BYTES = 4


def wait() -> None:
    """Waits for the start options, and makes the interpreter look as if started with them."""
    del os.environ[HOLD]
    os.write(1, READY)
    options = marshal.loads(_read(int.from_bytes(_read(LENGTH_BYTES))))
    spawning.limit_processes(options["processes"], final=True)
    spawning.limit_stack(options["stack_mb"])
    sys.argv += options["argv"][len(sys.orig_argv) :]
    sys.orig_argv = options["argv"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernelgate"]:
        del sys.modules[name]


def _read(size: int) -> bytes:
    """Reads exactly `size` bytes from stdin, since what follows them is the program's input."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(1)
    return data
