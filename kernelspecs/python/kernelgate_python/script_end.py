"""Does at the end of a cell what Python does at the end of a script."""

import atexit
import contextlib
import ctypes
import fcntl
import functools
import gc
import io
import os
import stat
import sys
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from kernelgate_python import leftovers

_WRITERS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_JOIN_TIMEOUT_S = 5
"""The longest wait for a program's threads, one of which may be a server for later cells."""
_flush_c_streams = functools.partial(ctypes.CDLL(None).fflush, None)


class OpenFiles:
    """Flushes the files that code has left open, so that they are stored whole.

    Finding Python's file objects takes a pass over every object, so that is done only when the
    process has a newly opened file. Precondition: made before any of the user's code has run.
    """

    def __init__(self) -> None:
        # The listing also has the descriptor by which it is read, which is closed by now.
        listed = os.listdir("/proc/self/fd")
        self._kernels_own = {each for each in listed if os.path.lexists(f"/proc/self/fd/{each}")}
        self._writers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._foreign: dict[int, int] = {}
        """The inode of each descriptor that has no Python file object, such as SQLite's."""

    def flush(self) -> None:
        # Code may have patched any of these calls, and its cell must still get a reply.
        with contextlib.suppress(Exception):
            opened = self._written_files()
            if self._without_writer(opened).items() - self._foreign.items():
                self._writers.update(e for e in gc.get_objects() if issubclass(type(e), _WRITERS))
                self._foreign = self._without_writer(opened)
            for writer in list(self._writers):
                if _descriptor(writer) in opened:
                    with contextlib.suppress(OSError):
                        writer.flush()
            _flush_c_streams()

    def _written_files(self) -> dict[int, int]:
        """Returns the inode of each descriptor that writes to a regular file. Pipes may block."""
        found = {}
        for number in map(int, set(os.listdir("/proc/self/fd")) - self._kernels_own):
            with contextlib.suppress(OSError):
                status = os.fstat(number)
                is_file = stat.S_ISREG(status.st_mode)
                if is_file and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                    found[number] = status.st_ino
        return found

    def _without_writer(self, opened: dict[int, int]) -> dict[int, int]:
        known = {*map(_descriptor, list(self._writers))} if opened else set()
        return {number: inode for number, inode in opened.items() if number not in known}


def _descriptor(writer: Any) -> int | None:
    try:
        return int(writer.fileno())
    except (AttributeError, OSError, ValueError):
        return None


class ExitHandlers:
    """Collects what cells pass to `atexit`, to run when the cell ends. The kernel never exits."""

    def __init__(self) -> None:
        self.waiting: list[functools.partial[object]] = []
        register, unregister = atexit.register, atexit.unregister

        def register_for_cell(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") != "__main__":
                return register(function, *args, **kwargs)
            self.waiting.append(functools.partial(function, *args, **kwargs))
            return function

        def unregister_for_cell(function: Callable[..., object], /) -> None:
            self.waiting = [each for each in self.waiting if each.func != function]
            unregister(function)

        vars(atexit).update(register=register_for_cell, unregister=unregister_for_cell)

    def run(self) -> None:
        while self.waiting:
            try:
                self.waiting.pop()()
            except (Exception, SystemExit):
                traceback.print_exc()


def wait_for_workers(earlier: list[Any]) -> None:
    """Joins the threads and processes that a script would wait for, except the `earlier` ones."""
    deadline = time.monotonic() + _JOIN_TIMEOUT_S
    while running := [each for each in leftovers.workers() if each not in earlier]:
        if time.monotonic() >= deadline:
            break
        running[0].join(deadline - time.monotonic())


def end_forked_child(error: BaseException | None, files: OpenFiles) -> NoReturn:
    """Exits a forked child that has reached the end of the cell, as a script's child would.

    It would otherwise go on as a second kernel, and its parent would wait for ever.
    """
    code: object = error.code if isinstance(error, SystemExit) else int(error is not None)
    try:
        if error and not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif not isinstance(code, int | None):
            print(code, file=sys.stderr)
        files.flush()
        sys.stdout.flush()
    finally:
        os._exit(code & 255 if isinstance(code, int) else int(code is not None))
