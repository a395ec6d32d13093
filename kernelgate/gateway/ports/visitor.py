"""The outer side of a request to a port: its body as it comes, and the answer as it goes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from http.client import responses

from tornado import httputil, iostream
from tornado.http1connection import HTTP1Connection

from kernelgate.errors import BadGateway
from kernelgate.gateway.ports.headers import Pairs
from kernelgate.gateway.streaming import BodyPipe, wait_until_sent
from kernelgate.tasks import wait_briefly

_DISCARD_S = 5
"""How long the rest of a body is read, since closing on unread bytes can lose the answer."""
_READ_BYTES = 128 << 10


class Visitor(httputil.HTTPMessageDelegate):
    """The client's connection. Sending raises `StreamClosedError` once the client has gone."""

    def __init__(self, request: httputil.HTTPServerRequest, on_gone: Callable[[], None]) -> None:
        assert isinstance(request.connection, HTTP1Connection)
        self.status: int | None = None
        """The answer's status, once the answer has begun."""
        self._request = request
        self._connection = request.connection
        self._on_gone = on_gone
        self._pipe = BodyPipe()
        self._all_read = asyncio.Event()
        self._upgraded: iostream.IOStream | None = None
        # The bytes are counted as they pass, which gives a clearer refusal than Tornado's.
        self._connection.set_max_body_size(1 << 60)
        self._connection.set_close_callback(on_gone)
        self._connection.stream.set_nodelay(True)

    async def data_received(self, chunk: bytes) -> None:
        await self._pipe.put(chunk)

    def finish(self) -> None:
        self._pipe.end()
        self._all_read.set()

    def on_connection_close(self) -> None:
        self._on_gone()

    async def body(self) -> AsyncIterator[bytes]:
        while piece := await self._pipe.get():
            yield piece

    async def begin_answer(self, status: int, pairs: Pairs) -> None:
        headers = httputil.HTTPHeaders()
        try:
            for name, value in pairs:
                headers.add(name, value)
        except httputil.HTTPInputError:
            raise BadGateway("the server in the sandbox sent a header that is not valid") from None
        self.status = status
        line = httputil.ResponseStartLine("HTTP/1.1", status, responses.get(status, "Unknown"))
        await wait_until_sent(self._connection.write_headers(line, headers))

    async def upgrade(self) -> AsyncIterator[bytes]:
        """Takes the connection over after a 101, and returns what the visitor then sends."""
        await self._all_read.wait()
        stream = self._upgraded = self._connection.detach()
        return _received(stream)

    async def send(self, data: bytes) -> None:
        if self._upgraded:
            await wait_until_sent(self._upgraded.write(data))
        elif self._request.method != "HEAD":
            await wait_until_sent(self._connection.write(data))

    async def end_answer(self) -> None:
        self._pipe.discard()
        await wait_briefly(self._all_read, _DISCARD_S)
        self._connection.finish()
        if self._request.version != "HTTP/1.1":
            # Nothing else marks the end of a body that has no length.
            self._connection.close()

    def hang_up(self) -> None:
        """Closes the connection, which is the only way left to say that an answer is incomplete."""
        self._pipe.discard()
        (self._upgraded or self._connection).close()


async def _received(stream: iostream.IOStream) -> AsyncIterator[bytes]:
    while True:
        yield await stream.read_bytes(_READ_BYTES, partial=True)
