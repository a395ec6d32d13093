"""The host's end of `guest/tunnel.py`. A relay that breaks its rules loses its sandbox."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from kernelgate.egress.connection import Stream
from kernelgate.errors import TooManyRequests
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.tunnel import MAX_CONNECTIONS, WINDOW
from kernelgate.kernels.link import Death, Link

_OPENS_PER_S = 100
"""Each connection costs the host a log line, and perhaps a look-up."""

Handler = Callable[[Stream], Awaitable[bool]]
"""Serves a connection, and says whether it came to a proper end."""

log = logging.getLogger(__name__)


class _Tunnel:
    def __init__(self, link: Link, number: int) -> None:
        self._link = link
        self._number = number
        self._unread = bytearray()
        self._at_eof = False
        self._credit = WINDOW
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    def send(self, op: str, *parts: bytes, **fields: Any) -> None:
        try:
            self._link.send("tunnel", parts, op=op, id=self._number, **fields)
        except TooManyRequests:
            # The windows add up to less than the link holds, so its acknowledgements were false.
            self._link.die(Death("garbled", "the sandbox stopped reading its connections"))

    def hear(self, frame: Frame) -> None:
        op, size = frame.fields.get("op"), frame.fields.get("size")
        if op == "data" and frame.parts and len(self._unread) + len(frame.parts[0]) <= WINDOW:
            self._unread += frame.parts[0]
        elif op == "eof":
            self._at_eof = True
        elif op == "ack" and type(size) is int and 0 <= size <= WINDOW - self._credit:
            self._credit += size
        else:
            raise FrameError("it broke the rules of a connection")
        (self._writable if op == "ack" else self._readable).set()

    async def read(self) -> bytes:
        while not self._unread and not self._at_eof:
            self._readable.clear()
            await self._readable.wait()
        data, self._unread = bytes(self._unread), bytearray()
        if data:
            self.send("ack", size=len(data))
        return data

    async def write(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            while not self._credit:
                self._writable.clear()
                await self._writable.wait()
            piece = data[offset : offset + self._credit]
            self._credit -= len(piece)
            offset += len(piece)
            self.send("data", piece)

    def write_eof(self) -> None:
        self.send("eof")


class Tunnels:
    """Connections wait until the kernel belongs to a session, and end when its link dies."""

    def __init__(self, link: Link) -> None:
        self.frames = 0
        """How many frames the guest has sent."""
        self._link = link
        self._handler: Handler | None = None
        self._served = asyncio.Event()
        self._open: dict[int, tuple[_Tunnel, asyncio.Task[bool]]] = {}
        self._closer: asyncio.Task[None] | None = None
        self._next_open_at = 0.0

    def serve(self, handler: Handler) -> None:
        self._handler = handler
        self._served.set()

    def hear(self, frame: Frame) -> None:
        op, number = frame.fields.get("op"), frame.fields.get("id")
        if type(number) is not int or not 0 <= number < 2**63:
            raise FrameError("it named no connection")
        self.frames += 1
        if op == "open":
            self._begin(number)
        elif number in self._open:
            # If it is not, the frame crossed our `close`.
            tunnel, task = self._open[number]
            if op == "abort":
                task.cancel()
            else:
                tunnel.hear(frame)

    def _begin(self, number: int) -> None:
        if number in self._open or len(self._open) >= MAX_CONNECTIONS:
            raise FrameError("it opened a connection out of turn")
        tunnel = _Tunnel(self._link, number)
        task = asyncio.create_task(self._run_handler(tunnel))
        self._open[number] = tunnel, task
        task.add_done_callback(lambda _: self._end(number))
        self._closer = self._closer or asyncio.create_task(self._close_on_death())

    async def _run_handler(self, tunnel: _Tunnel) -> bool:
        await self._served.wait()
        now = time.monotonic()
        # A second's worth may come at once.
        self._next_open_at = max(self._next_open_at, now - 1) + 1 / _OPENS_PER_S
        try:
            await asyncio.sleep(self._next_open_at - now)
        except asyncio.CancelledError:
            self._next_open_at -= 1 / _OPENS_PER_S
            raise
        assert self._handler
        return await self._handler(tunnel)

    def _end(self, number: int) -> None:
        (tunnel, task), complete = self._open.pop(number), False
        try:
            with contextlib.suppress(asyncio.CancelledError):
                complete = task.result()
        except Exception:
            log.exception("serving a sandbox's connection failed")
        tunnel.send("close" if complete else "abort")

    async def _close_on_death(self) -> None:
        await self._link.died.wait()
        for _, task in self._open.values():
            task.cancel()
