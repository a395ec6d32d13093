"""Lets a cell run an event loop as a script does, although the kernel's own loop is running.

While any other loop runs, the kernel's is set aside. The kernel's loop, which `get_event_loop`
returns, is run from within itself, and user code cannot stop or close it.
"""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

_kernel_loop: Any = None
_in_blocking_cell = False
_set_loop = asyncio.DefaultEventLoopPolicy.set_event_loop


def install() -> None:
    """Patches asyncio. Call it on the kernel's loop."""
    global _kernel_loop
    loop = _kernel_loop = asyncio.get_running_loop()
    for owner, name in [
        (asyncio.runners, "run"),
        (asyncio.Runner, "run"),
        (asyncio.BaseEventLoop, "run_until_complete"),
        (asyncio.BaseEventLoop, "run_forever"),
    ]:
        setattr(owner, name, _with_kernel_loop_aside(getattr(owner, name)))
    asyncio.run = asyncio.runners.run
    asyncio.DefaultEventLoopPolicy.set_event_loop = _set_event_loop  # type: ignore[assignment]
    nested = _NestedRuns()
    vars(loop).update(
        run_until_complete=nested.run_until_complete,
        run_forever=nested.run_forever,
        stop=nested.stop,
        close=lambda: None,
    )


@contextlib.contextmanager
def blocking_cell() -> Iterator[None]:
    """Wraps a cell without top-level `await`. A loop that it sets is current until it ends."""
    global _in_blocking_cell
    running = asyncio._get_running_loop()
    outer, _in_blocking_cell = _in_blocking_cell, True
    try:
        yield
    finally:
        _in_blocking_cell = outer
        asyncio._set_running_loop(running)


def _on_kernel_thread() -> bool:
    return bool(_kernel_loop._thread_id == threading.get_ident())


def _set_event_loop(policy: Any, loop: Any) -> None:
    """Replaces `set_event_loop`, and hides the kernel's loop while the cell has set another.

    `gather` and the like would prefer the running loop to the one that was set.
    """
    _set_loop(policy, loop)
    if _in_blocking_cell and _on_kernel_thread():
        running = asyncio._get_running_loop()
        if running is None or running is _kernel_loop:
            asyncio._set_running_loop(_kernel_loop if loop in (None, _kernel_loop) else None)


def _with_kernel_loop_aside(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function that runs a loop, so that it finds no loop running already."""

    @functools.wraps(run)
    def run_instead(*args: Any, **options: Any) -> Any:
        global _in_blocking_cell
        if not _on_kernel_thread():
            return run(*args, **options)
        running = asyncio._get_running_loop()
        outer, _in_blocking_cell = _in_blocking_cell, False
        if running is _kernel_loop:
            asyncio._set_running_loop(None)
        try:
            return run(*args, **options)
        finally:
            _in_blocking_cell = outer
            asyncio._set_running_loop(running)

    return run_instead


class _NestedRuns:
    """Replaces the methods of the kernel's loop that cannot be called while it is running."""

    def __init__(self) -> None:
        self._stopped: list[bool] = []
        """Whether each nested `run_forever` that is under way has been told to stop."""

    def run_until_complete(self, awaitable: Any) -> Any:
        future = asyncio.ensure_future(awaitable, loop=_kernel_loop)
        try:
            self._run(future.done)
        except BaseException:
            future.cancel()
            raise
        return future.result()

    def run_forever(self) -> None:
        """Runs the kernel's loop from inside a cell, until user code calls `stop`.

        If the loop is not running at all, the caller is the kernel, and the real method runs.
        """
        if _kernel_loop._thread_id is None:
            # The kernel starts its loop again after a callback has raised.
            type(_kernel_loop).run_forever(_kernel_loop)
            return
        self._stopped.append(False)
        try:
            self._run(lambda: self._stopped[-1])
        finally:
            self._stopped.pop()

    def stop(self) -> None:
        """Ends the innermost nested `run_forever`. The loop itself stops only at shutdown."""
        if self._stopped:
            self._stopped[-1] = True
        elif _is_shutting_down():
            type(_kernel_loop).stop(_kernel_loop)

    def _run(self, is_done: Callable[[], bool]) -> None:
        """Runs passes of the kernel's loop, from inside the cell's own task, until `is_done`."""
        global _in_blocking_cell
        loop, tasks = _kernel_loop, vars(asyncio.tasks)
        if not _on_kernel_thread():
            raise RuntimeError("This event loop is already running")
        running, waiting = asyncio._get_running_loop(), len(loop._ready)
        outer, _in_blocking_cell = _in_blocking_cell, False
        asyncio._set_running_loop(loop)
        if current := tasks["current_task"](loop):
            tasks["_leave_task"](loop, current)
        # Scripts end by cancelling or awaiting `all_tasks`, which must not include the kernel's.
        for task in tasks["all_tasks"](loop):
            if current and current in (task, task._fut_waiter):
                tasks["_unregister_task"](task)
        try:
            while not is_done():
                loop._run_once()
        finally:
            if current:
                tasks["_enter_task"](loop, current)
            asyncio._set_running_loop(running)
            _in_blocking_cell = outer
            # The outer `_run_once` still pops as many callbacks as were ready when it began. The
            # nested passes have run those, so cancelled handles take their places in the queue.
            placeholder = asyncio.Handle(int, (), loop)
            placeholder.cancel()
            loop._ready.extend([placeholder] * waiting)


def _is_shutting_down() -> bool:
    return bool(InteractiveShell.instance().exit_now)
