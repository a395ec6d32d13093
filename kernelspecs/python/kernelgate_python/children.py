"""A child process writes to the kernel's descriptors, where it would overtake text that is held.

An audit hook would see every way to start one, but would also be called for each `id()`.
"""

import functools
import os
import posix
import subprocess
from collections.abc import Callable
from typing import Any

from kernelgate_python.streams import Stream


def send_output_first() -> None:
    os.register_at_fork(before=Stream.send_held)
    subprocess.Popen.__init__ = _after_output(subprocess.Popen.__init__)  # type: ignore[method-assign]
    # pickle looks for it in `posix`.
    os.system = posix.system = _after_output(os.system)


def _after_output(start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def send_and_start(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        Stream.send_held()
        return start(*args, **kwargs)

    return send_and_start
