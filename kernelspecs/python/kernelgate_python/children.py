"""Sends buffered output before a child process starts, so that the child's cannot overtake it.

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
    os.register_at_fork(before=Stream.send_buffered)
    subprocess.Popen.__init__ = _after_output(subprocess.Popen.__init__)  # type: ignore[method-assign]
    # pickle looks `os.system` up in `posix`.
    os.system = posix.system = _after_output(os.system)


def _after_output(start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def send_and_start(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        Stream.send_buffered()
        return start(*args, **kwargs)

    return send_and_start
