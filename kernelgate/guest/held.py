"""Holds an interpreter that was started ahead of its program, so that a template can contain it.

It says that it is ready on its output, and then reads its order from its input.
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
    """Returns with the interpreter as if it had started for the program."""
    del os.environ[HOLD]
    os.write(1, READY)
    order = marshal.loads(_read(int.from_bytes(_read(LENGTH_BYTES))))
    spawning.limit_processes(order["processes"], final=True)
    spawning.limit_stack(order["stack_mb"])
    sys.argv += order["argv"][len(sys.orig_argv) :]
    sys.orig_argv = order["argv"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "kernelgate"]:
        del sys.modules[name]


def _read(size: int) -> bytes:
    """No more than that, since the program's input follows."""
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or os._exit(1)
    return data
