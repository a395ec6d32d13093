"""The host's end of `guest/tunnel.py`. A relay that breaks its rules loses its sandbox."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from kernelgate.egress.connection import GuestStream
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.tunnel import MAX_CONNECTIONS, WINDOW
from kernelgate.kernels.connections import GuestConnection, connection_number
from kernelgate.kernels.link import Link

_OPENS_PER_S = 100
"""Limits the rate of new connections, since each costs a log line and perhaps a DNS look-up."""

Handler = Callable[[GuestStream], Awaitable[bool]]
"""Serves a connection, and returns whether to close it normally or else reset it."""

log = logging.getLogger(__name__)


class Tunnels:
    """Runs a handler for each connection that the sandbox makes to the egress proxy.

    Connections wait until `serve` has set the handler, and end when the link dies.
    """

    def __init__(self, link: Link) -> None:
        self.frames = 0
        """Counts the frames from the guest, as a sign of activity."""
        self._link = link
        self._handler: Handler | None = None
        self._served = asyncio.Event()
        self._open: dict[int, tuple[GuestConnection, asyncio.Task[bool]]] = {}
        self._closer: asyncio.Task[None] | None = None
        self._next_open_at = 0.0

    def serve(self, handler: Handler) -> None:
        self._handler = handler
        self._served.set()

    def on_frame(self, frame: Frame) -> None:
        op, number = frame.fields.get("op"), connection_number(frame)
        self.frames += 1
        if op == "open":
            self._begin(number)
        elif number in self._open:
            # A frame for an unknown connection was sent before our `close` arrived, and is dropped.
            tunnel, task = self._open[number]
            if op == "abort":
                task.cancel()
            else:
                tunnel.on_frame(frame)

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
        # A burst of one second's connections is allowed.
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
