"""Connects this command's standard streams to a sandboxed program's.

Any of them may be a file, a terminal or a pipe that never closes, so they are read and written on
threads that nobody waits for at exit.
"""

import asyncio
import contextlib
import os
import queue
import select
import signal
import threading
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

T = TypeVar("T")

_READ_BYTES = 128 << 10
_MAX_UNWRITTEN = 16 << 20
"""A slow reader, such as a pager, holds the program back only beyond this."""


async def stdin() -> AsyncIterator[bytes]:
    """Yields standard input in chunks, reading each only when it is asked for."""
    # A background job that reads its terminal would be suspended. This way the read fails.
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    loop, wanted = asyncio.get_running_loop(), threading.Semaphore(0)
    chunks: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        while wanted.acquire():
            _call_soon(loop, chunks.put_nowait, _read())

    threading.Thread(target=read, daemon=True).start()
    while True:
        wanted.release()
        if not (data := await chunks.get()):
            return
        yield data


class OutputWriter:
    """Writes to standard output and error from a thread. It calls `on_closed` if one closes."""

    def __init__(self, on_closed: Callable[[], None]) -> None:
        self._on_closed = on_closed
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        self._unwritten = 0
        self._progress = asyncio.Event()
        threading.Thread(target=self._write_queued, daemon=True).start()

    async def write(self, name: str, data: bytes) -> None:
        """Queues data for standard output if `name` is `stdout`, and else for standard error."""
        self._unwritten += len(data)
        self._queue.put((1 if name == "stdout" else 2, data))
        await self.flush(_MAX_UNWRITTEN)

    async def flush(self, leave: int = 0) -> None:
        """Waits until at most `leave` bytes are unwritten."""
        while self._unwritten > leave:
            self._progress.clear()
            await self._progress.wait()

    def _write_queued(self) -> None:
        while True:
            descriptor, data = self._queue.get()
            _call_soon(self._loop, self._written, len(data) if _write(descriptor, data) else None)

    def _written(self, size: int | None) -> None:
        if size is None:
            self._on_closed()
        else:
            self._unwritten -= size
            self._progress.set()


def _read() -> bytes:
    while True:
        try:
            return os.read(0, _READ_BYTES)
        except BlockingIOError:
            select.select([0], [], [])
        except OSError:
            return b""


def _write(descriptor: int, data: bytes) -> bool:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            return False
    return True


def _call_soon(loop: asyncio.AbstractEventLoop, call: Callable[[T], None], value: T) -> None:
    # The loop is closed once the run is over.
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(call, value)
