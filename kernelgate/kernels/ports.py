"""The host's end of `guest/ports.py`. A relay that breaks its rules loses its sandbox."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator

from kernelgate.errors import BadGateway, Forbidden, GatewayTimeout, NotListening, TooManyRequests
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.ports import MAX_CONNECTIONS, WINDOW
from kernelgate.kernels.capabilities import Capabilities
from kernelgate.kernels.connections import GuestConnection, connection_number
from kernelgate.kernels.link import Link

_WAIT_FOR_ROOM_S = 3
"""How long to wait for a free connection. A web page may fetch many files at once."""
_CONNECT_S = 60
_STOPPED = "the session's kernel stopped, as it does on hibernation, rollback and restart"


class KernelPorts:
    """Opens connections to servers in the sandbox.

    They fail when the link dies. Taking a checkpoint only delays them.
    """

    def __init__(self, link: Link, capabilities: Capabilities) -> None:
        self.frames = 0
        """Counts the frames on open connections, as a sign of activity."""
        self._link = link
        self._capabilities = capabilities
        self._numbers = itertools.count(1)
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._open: dict[int, GuestConnection] = {}
        self._opening: dict[int, asyncio.Future[Frame | None]] = {}
        self._closer: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def connect(self, port: int) -> AsyncIterator[GuestConnection]:
        """Yields a connection to that port of the sandbox's loopback, and closes it afterwards."""
        self._capabilities.require("ports")
        self._closer = self._closer or asyncio.create_task(self._fail_on_death())
        try:
            async with asyncio.timeout(_WAIT_FOR_ROOM_S):
                await self._slots.acquire()
        except TimeoutError:
            problem = f"the session already has {MAX_CONNECTIONS} connections to its ports"
            raise TooManyRequests(problem) from None
        number = next(self._numbers)
        connection = self._open[number] = GuestConnection(self._link, "port", number, WINDOW)
        try:
            await self._request_open(number, port)
            yield connection
        finally:
            del self._open[number]
            self._opening.pop(number, None)
            connection.fail(BadGateway("the connection was closed"))
            connection.send("close")
            self._slots.release()

    def on_frame(self, frame: Frame) -> None:
        op, number = frame.fields.get("op"), connection_number(frame)
        if opening := self._opening.pop(number, None):
            if op not in ("open", "abort"):
                raise FrameError("it used a connection before opening it")
            if not opening.done():
                opening.set_result(frame)
        elif connection := self._open.get(number):
            # A frame for an unknown connection was sent before our `close` arrived, and is dropped.
            self.frames += 1
            if op == "abort":
                connection.fail(BadGateway("the server in the sandbox broke the connection"))
            else:
                connection.on_frame(frame)

    async def _request_open(self, number: int, port: int) -> None:
        """Has the relay connect, and raises the error for a client if it cannot."""
        opening = self._opening[number] = asyncio.get_running_loop().create_future()
        self._open[number].send("open", port=port)
        try:
            async with asyncio.timeout(_CONNECT_S):
                answer = None if self._link.death else await opening
        except TimeoutError:
            raise GatewayTimeout(f"port {port} took no connection in {_CONNECT_S} s") from None
        if answer is None:
            raise BadGateway(_STOPPED)
        if answer.fields.get("reserved"):
            raise Forbidden(f"port {port} belongs to the session's kernel. Use another")
        if answer.fields["op"] == "abort":
            raise NotListening(
                f"nothing is listening on port {port} in the sandbox. "
                "Start a server there, on 127.0.0.1, 0.0.0.0 or ::1"
            )

    async def _fail_on_death(self) -> None:
        await self._link.died.wait()
        for opening in self._opening.values():
            if not opening.done():
                opening.set_result(None)
        for connection in self._open.values():
            connection.fail(BadGateway(_STOPPED))
