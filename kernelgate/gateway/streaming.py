"""Reads request bodies and sends long replies, for every API of the gateway."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from tornado import routing, web
from tornado.http1connection import HTTP1Connection
from tornado.iostream import StreamClosedError

from kernelgate.errors import MethodNotAllowed, Refusal, TooLarge
from kernelgate.gateway import large_bodies
from kernelgate.gateway.base import Handler, parse_json, report
from kernelgate.gateway.routes import MAX_BODY_BYTES, Route
from kernelgate.schemas.sessions import Caller

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R", bound=Route)

CHECK_S = 2
"""How often a request that waits for its client checks that it should still go on."""

_STALL_S = 120
_DISCARDED_BYTES = 64 << 20
"""A refused body is read to its end up to this size, since many clients read no early answer."""


class HungUp(Refusal):
    """The client closed its connection, or stopped reading. The status is nginx's for that."""

    status = 499
    code = "hung_up"

    def __init__(self) -> None:
        super().__init__("the client hung up")


class BodyPipe:
    """Passes a request's body from Tornado to a reader, and holds only one chunk at a time."""

    def __init__(self) -> None:
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue()
        self._wanted = asyncio.Event()
        self._discarding = False

    async def put(self, chunk: bytes) -> None:
        """Offers a chunk, and returns when the reader asks for the next one."""
        if chunk and not self._discarding:
            self._wanted.clear()
            self._chunks.put_nowait(chunk)
            await self._wanted.wait()

    async def get(self) -> bytes:
        """Returns the next chunk, or no bytes after `end`."""
        if self._chunks.empty():
            self._wanted.set()
        return await self._chunks.get()

    def end(self) -> None:
        self._chunks.put_nowait(b"")

    def discard(self) -> None:
        """Drops the rest of the body as it arrives, because the reader has finished."""
        self._discarding = True
        self._wanted.set()


async def wait_until_sent(
    written: Awaitable[None],
    timeout_s: float = _STALL_S,
    check: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Waits for a write of Tornado's, and calls `check` every `CHECK_S` meanwhile.

    It raises `StreamClosedError` if the client has not taken the bytes in time. Tornado does not
    expect its future to be cancelled, and may never resolve it once the client has gone.
    """
    sending, deadline = asyncio.ensure_future(written), time.monotonic() + timeout_s
    sending.add_done_callback(ignore_failure)
    while not (await asyncio.wait([sending], timeout=CHECK_S))[0]:
        if time.monotonic() > deadline:
            raise StreamClosedError
        if check:
            await check()
    sending.result()


def ignore_failure(future: asyncio.Future[Any]) -> None:
    """Keeps asyncio from logging the exception of a future that may never be awaited."""
    if not future.cancelled():
        future.exception()


@web.stream_request_body
class StreamingHandler(Handler, Generic[R]):
    """Answers the routes of one path. A subclass supplies `identify`, `serve` and `respond`.

    Tornado's plain handler buffers a whole body before anyone has checked a key. This one
    identifies the caller first, and then either holds the body up to the route's limit or passes
    it to `chunks` as it arrives. A hang-up never cancels `serve`, so it stops no cell: only
    `chunks`, `send` and `check` notice it.
    """

    prefix = ""
    """What stands before each route's path in a URL."""
    caller: Caller

    @classmethod
    def rules(cls, routes: Iterable[R]) -> list[routing.URLSpec]:
        """Returns Tornado's rules for answering these routes with this class."""
        by_pattern: dict[str, dict[str, R]] = {}
        for route in routes:
            pattern = (cls.prefix + route.path).replace(".", r"\.")
            pattern = re.sub(r"\{(\w+):path\}", r"(?P<\1>.+)", pattern)
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern)
            by_pattern.setdefault(pattern, {})[route.method] = route
        return [web.url(pattern, cls, {"routes": each}) for pattern, each in by_pattern.items()]

    def initialize(self, routes: dict[str, R]) -> None:
        self.route = routes.get(self.request.method or "") or next(iter(routes.values()))
        self.route_label = self.prefix + self.route.path
        self.body_unread = True
        self.hung_up = asyncio.Event()
        self.sent_at: float | None = None
        """When `send` was last called. From then on, a refusal cannot change the status."""
        self._routes = routes
        self._refusal: Refusal | None = None
        self._body = bytearray()
        self._held_bytes = 0
        """How much of the body counts against the key's bound on large bodies."""
        self._pipe = BodyPipe()
        self._serving: asyncio.Task[Any] | None = None
        """The task that runs `serve` while the body arrives, if the route streams its body."""
        self._sending = asyncio.Lock()
        """Allows one flush at a time. Tornado never resolves a flush that another has overtaken."""

    async def identify(self) -> Caller:
        """Authenticates the request from its headers, and returns its admitted caller."""
        raise NotImplementedError

    async def serve(self) -> Any:
        """Calls the route's function, and returns what `respond` is to send."""
        raise NotImplementedError

    def respond(self, result: Any) -> None:
        """Ends the reply, after the whole body has arrived and `serve` has returned."""
        raise NotImplementedError

    async def check(self) -> None:
        """Refuses if a request that is reading or sending a stream should not go on."""
        if self.hung_up.is_set():
            raise HungUp

    def break_off(self, refusal: Refusal) -> None:
        """Ends a reply that has begun. Only closing can tell the client that it is incomplete."""
        self._connection.close()

    def take_body(self) -> bytes:
        """Returns the body that was held, and forgets it."""
        self._release_body()
        body, self._body = self._body, bytearray()
        return bytes(body)

    def body(self, model: type[M]) -> M:
        """Parses the body that was held as JSON."""
        raw = self.take_body()
        if len(raw) > MAX_BODY_BYTES:
            large_bodies.check_structure(raw)
        return parse_json(model, raw)

    async def chunks(self, timeout_s: float = _STALL_S) -> AsyncIterator[bytes]:
        """Yields a streamed body. It raises if the body is cut off, or pauses for `timeout_s`."""
        quiet_since = time.monotonic()
        while True:
            try:
                async with asyncio.timeout(CHECK_S):
                    chunk = await self._pipe.get()
                if not (chunk or self.body_unread):
                    return
            except TimeoutError:
                if time.monotonic() - quiet_since > timeout_s:
                    raise Refusal("the request's body stalled") from None
                chunk = b""
            await self.check()
            if chunk:
                yield chunk
                quiet_since = time.monotonic()

    async def send(self, data: bytes, timeout_s: float = _STALL_S) -> None:
        """Sends part of the reply, and waits while the client is behind, so nothing piles up."""
        async with self._sending:
            await self.check()
            self.sent_at = time.monotonic()
            self.write(data)
            try:
                await wait_until_sent(self.flush(), timeout_s, self.check)
            except StreamClosedError:
                raise HungUp from None

    async def prepare(self) -> None:
        """Identifies the caller before the body arrives, and starts a route that streams it.

        A refusal is held back until the body has been read, unless that is too long.
        """
        try:
            self.check_host()
            if self.request.method not in self._routes:
                raise MethodNotAllowed(f"this route takes {', '.join(self._routes)}")
            self.caller = await self.identify()
        except Refusal as refusal:
            self._refusal = refusal
        declared = self.request.headers.get("Content-Length", "")
        if self.route.streams_body and not self._refusal:
            self._connection.set_max_body_size(1 << 40)
            self._serving = asyncio.create_task(self.serve())
            self._serving.add_done_callback(ignore_failure)
            self._serving.add_done_callback(lambda _: self._pipe.discard())
        elif declared.isdecimal() and int(declared[:18]) > _DISCARDED_BYTES:
            raise self._refusal or self._too_large()
        else:
            self._connection.set_max_body_size(_DISCARDED_BYTES)

    async def data_received(self, chunk: bytes) -> None:
        if self._serving:
            await self._pipe.put(chunk)
        elif not self._refusal:
            try:
                self._hold(chunk)
            except Refusal as refusal:
                self._refusal = refusal
                self._drop_body()

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.hung_up.set()
        self._pipe.end()
        self._release_body()

    def on_finish(self) -> None:
        self._drop_body()

    async def _answer(self, **_: str) -> None:
        """Tornado calls this once the whole body has arrived."""
        self.body_unread = False
        if self._refusal:
            raise self._refusal
        self._pipe.end()
        try:
            result = await (self._serving or self.serve())
        except Exception as error:
            if self.sent_at is None:
                raise
            self.break_off(report(error, f"{self.request.method} {self.request.path!r}"))
        else:
            self.respond(result)

    get = post = put = patch = delete = head = options = _answer

    @property
    def _connection(self) -> HTTP1Connection:
        assert isinstance(self.request.connection, HTTP1Connection)
        return self.request.connection

    def _hold(self, chunk: bytes) -> None:
        """Buffers a chunk of the body, within the route's limit and the API key's."""
        size = len(self._body) + len(chunk)
        if size > self.route.max_body_bytes:
            raise self._too_large()
        if size > MAX_BODY_BYTES:
            self.gateway.large_bodies.hold(self.caller.key_id, len(chunk))
            self._held_bytes += len(chunk)
        self._body += chunk

    def _drop_body(self) -> None:
        self._release_body()
        self._body.clear()

    def _release_body(self) -> None:
        if self._held_bytes:
            self.gateway.large_bodies.release(self.caller.key_id, self._held_bytes)
            self._held_bytes = 0

    def _too_large(self) -> TooLarge:
        return TooLarge(f"body: over the limit of {self.route.max_body_bytes} bytes", field="body")
