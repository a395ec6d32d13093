"""Keeps an interrupt away from the processes that the threads of earlier cells start.

The relay finds a cell's processes by a tag: a resource limit that they inherit from the kernel (see
`kernelgate.guest.interrupts`). All threads share that limit, so a new worker of an earlier cell's
pool would otherwise pass for the running cell's.
"""

import contextlib
import functools
import os
import resource
import subprocess
import threading
from typing import Any

_earlier_threads: set[int | None] = set()


def begin_cell() -> None:
    global _earlier_threads
    main = threading.main_thread()
    _earlier_threads = {each.native_id for each in threading.enumerate() if each is not main}


def left_work_running() -> bool:
    """Returns whether a thread or a process that the running cell started is still there."""
    threads = {each.native_id for each in threading.enumerate()}
    if threads - _earlier_threads - {threading.main_thread().native_id}:
        return True
    tag = resource.getrlimit(resource.RLIMIT_RSS)
    for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}:
        with contextlib.suppress(OSError):
            if resource.prlimit(pid, resource.RLIMIT_RSS) == tag:
                return True
    return False


def install() -> None:
    """Removes the tag from each process that a thread of an earlier cell starts."""
    forking = threading.local()

    def before_fork() -> None:
        forking.is_earlier = _in_earlier_thread()

    def after_fork() -> None:
        if forking.is_earlier:
            _remove_tag(0)

    os.register_at_fork(before=before_fork, after_in_child=after_fork)
    start = subprocess.Popen._execute_child  # type: ignore[attr-defined]

    # The subprocess module does not run those hooks.
    @functools.wraps(start)
    def execute_child(process: "subprocess.Popen[Any]", *args: Any, **options: Any) -> None:
        start(process, *args, **options)
        if _in_earlier_thread():
            _remove_tag(process.pid)

    subprocess.Popen._execute_child = execute_child  # type: ignore[attr-defined]


def _in_earlier_thread() -> bool:
    return threading.get_native_id() in _earlier_threads


def _remove_tag(pid: int) -> None:
    with contextlib.suppress(OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_RSS)
        resource.prlimit(pid, resource.RLIMIT_RSS, (hard, hard))
