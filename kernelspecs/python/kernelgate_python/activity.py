"""Tells whether the user's code has left anything that could run between cells.

The check runs after every cell, so it counts instead of listing. The link count of `/proc` rises by
one for each process of the sandbox, and that of a `task` folder by one for each thread.
"""

import asyncio
import os
import signal
import sys
from typing import Any, cast

_CPU_TIMERS = ((signal.SIGVTALRM, signal.ITIMER_VIRTUAL), (signal.SIGPROF, signal.ITIMER_PROF))


class Activity:
    """Compares the present threads, processes, timers and tasks with those of an idle kernel.

    Create it on the kernel's event loop, before any of the user's code has run.
    """

    def __init__(self) -> None:
        self._loop = cast(Any, asyncio.get_running_loop())
        self._descriptors = set(self._loop._selector.get_map())
        self._python_threads = _python_threads()
        self._processes = os.stat("/proc").st_nlink
        self._task_folder = f"/proc/{os.getpid()}/task"
        self.accept_native_threads()

    def accept_native_threads(self) -> None:
        """Counts the present native threads as the kernel's own.

        A template's libraries start worker threads, which act only while a call waits for them.
        """
        self._threads = os.stat(self._task_folder).st_nlink

    def is_quiet(self) -> bool:
        """Returns whether none of the user's code can run before the next request.

        Threads are checked both first and last, since a thread may start any of the other things,
        or be started by one.
        """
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
    """Returns the ids of all Python threads, even `_thread`'s that have not begun to run."""
    return set(sys._current_exceptions())


def _has_timer() -> bool:
    """Returns whether an interval timer is set. A CPU timer counts only if it has a handler."""
    handled = [timer for number, timer in _CPU_TIMERS if callable(signal.getsignal(number))]
    return any(signal.getitimer(timer)[0] for timer in (signal.ITIMER_REAL, *handled))
