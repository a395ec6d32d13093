"""The inner side of a request to a port: HTTP/1.1 to a server that is not trusted."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

import h11

from kernelgate.errors import BadGateway
from kernelgate.service.interface import PortStream

_MAX_HEAD_BYTES = 64 << 10
_EVENTS_AT_ONCE = 200
"""The parser yields after this many, so a flood of tiny chunks does not hold the event loop."""
_LARGE_HEAD = f"the server in the sandbox sent over {_MAX_HEAD_BYTES >> 10} KB of headers"


class Upstream:
    """Carries one request. `on_traffic` is called whenever bytes have passed."""

    def __init__(
        self, stream: PortStream, request: h11.Request, on_traffic: Callable[[], None]
    ) -> None:
        self._stream = stream
        self._on_traffic = on_traffic
        self._http = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
        self._head = self._http.send(request)
        self._events = 0
        self._at_eof = False

    async def send_request(self, body: AsyncIterator[bytes]) -> None:
        """Sends the request. A server may answer and hang up early, which reading will tell."""
        with contextlib.suppress(BadGateway):
            await self.write(self._head)
            async for piece in body:
                await self.write(self._http.send(h11.Data(piece)))
            await self.write(self._http.send(h11.EndOfMessage()))

    async def answer(self) -> h11.Response | h11.InformationalResponse:
        """Returns the head of the final answer, or of a 101 that the request asked for."""
        while True:
            event = await self._next_event()
            if event is h11.NEED_DATA:
                await self._receive()
                continue
            assert isinstance(event, h11.Response | h11.InformationalResponse)
            if sum(len(name) + len(value) + 4 for name, value in event.headers) > _MAX_HEAD_BYTES:
                raise BadGateway(_LARGE_HEAD)
            if event.status_code >= 200 or event.status_code == 101:
                return event

    async def body(self) -> AsyncIterator[bytes]:
        """Yields the answer's body, each time with all that has arrived."""
        gathered = bytearray()
        while True:
            event = await self._next_event()
            if isinstance(event, h11.Data):
                gathered += event.data
                continue
            if gathered:
                yield bytes(gathered)
                gathered.clear()
            if event is not h11.NEED_DATA:
                return
            await self._receive()

    async def upgraded(self) -> AsyncIterator[bytes]:
        """Yields what the server sends after its 101."""
        if early := self._http.trailing_data[0]:
            yield early
        while data := await self._stream.read():
            self._on_traffic()
            yield data

    async def write(self, data: bytes) -> None:
        if data:
            await self._stream.write(data)
            self._on_traffic()

    async def _receive(self) -> None:
        data = await self._stream.read()
        self._at_eof = not data
        self._on_traffic()
        self._http.receive_data(data)

    async def _next_event(self) -> object:
        self._events += 1
        if self._events % _EVENTS_AT_ONCE == 0:
            await asyncio.sleep(0)
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise BadGateway(_LARGE_HEAD) from None
            problem = "hung up before it had answered" if self._at_eof else "does not speak HTTP"
            raise BadGateway(f"the server in the sandbox {problem}") from None
