"""Tells whether the user's code has left anything that could run between cells.

It runs after every cell, so it counts instead of listing: the link count of `/proc` rises by one
for each process of the sandbox, orphans too, and that of a `task` folder by one for each thread.
"""

import asyncio
import os
import signal
import sys
from typing import Any, cast

_CPU_TIMERS = ((signal.SIGVTALRM, signal.ITIMER_VIRTUAL), (signal.SIGPROF, signal.ITIMER_PROF))


class Activity:
    """Precondition: made on the kernel's loop, before any of the user's code has run."""

    def __init__(self) -> None:
        self._loop = cast(Any, asyncio.get_running_loop())
        self._descriptors = set(self._loop._selector.get_map())
        self._python_threads = _python_threads()
        self._processes = os.stat("/proc").st_nlink
        self._task_folder = f"/proc/{os.getpid()}/task"
        self.accept_native_threads()

    def accept_native_threads(self) -> None:
        """A template's libraries start workers that act only while a call waits for them."""
        self._threads = os.stat(self._task_folder).st_nlink

    def is_quiet(self) -> bool:
        """Threads are checked first and last, since one may start the rest or be started by it."""
        try:
            return (
                _python_threads() == self._python_threads
                and not _has_timer()
                and not self._loop_has_work()
                and os.stat("/proc").st_nlink == self._processes
                and os.stat(self._task_folder).st_nlink <= self._threads
            )
        except Exception:
            # Code may have patched any of these calls, and its cell must still get a reply.
            return False

    def _loop_has_work(self) -> bool:
        loop, current = self._loop, asyncio.current_task()
        # ipykernel handles a request in two tasks, of which one waits for the other.
        tasks: set[Any] = asyncio.all_tasks(loop)
        return (
            any(current not in (task, task._fut_waiter) for task in tasks)
            or any(not handle.cancelled() for handle in (*loop._ready, *loop._scheduled))
            or set(loop._selector.get_map()) != self._descriptors
        )


def _python_threads() -> set[int]:
    """Unlike `threading`, this knows of `_thread`'s threads, even before they begin to run."""
    return set(sys._current_exceptions())


def _has_timer() -> bool:
    """A timer of processor time can run code only through a handler, which is free to look up."""
    handled = [timer for number, timer in _CPU_TIMERS if callable(signal.getsignal(number))]
    return any(signal.getitimer(timer)[0] for timer in (signal.ITIMER_REAL, *handled))
