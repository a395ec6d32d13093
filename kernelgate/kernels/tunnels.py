"""The host's end of `guest/tunnel.py`. A relay that breaks its rules loses its sandbox."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from kernelgate.egress.connection import Stream
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.tunnel import MAX_CONNECTIONS, WINDOW
from kernelgate.kernels.connections import GuestConnection, number_of
from kernelgate.kernels.link import Link

_OPENS_PER_S = 100
"""Each connection costs the host a log line, and perhaps a look-up."""

Handler = Callable[[Stream], Awaitable[bool]]
"""Serves a connection, and says whether it came to a proper end."""

log = logging.getLogger(__name__)


class Tunnels:
    """Connections wait until the kernel belongs to a session, and end when its link dies."""

    def __init__(self, link: Link) -> None:
        self.frames = 0
        """How many frames the guest has sent."""
        self._link = link
        self._handler: Handler | None = None
        self._served = asyncio.Event()
        self._open: dict[int, tuple[GuestConnection, asyncio.Task[bool]]] = {}
        self._closer: asyncio.Task[None] | None = None
        self._next_open_at = 0.0

    def serve(self, handler: Handler) -> None:
        self._handler = handler
        self._served.set()

    def hear(self, frame: Frame) -> None:
        op, number = frame.fields.get("op"), number_of(frame)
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
        tunnel = GuestConnection(self._link, "tunnel", number, WINDOW)
        task = asyncio.create_task(self._run_handler(tunnel))
        self._open[number] = tunnel, task
        task.add_done_callback(lambda _: self._end(number))
        self._closer = self._closer or asyncio.create_task(self._close_on_death())

    async def _run_handler(self, tunnel: GuestConnection) -> bool:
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
