"""The one handler behind E2B's routes: credentials, bodies, streams and errors as E2B has them."""

import asyncio
import base64
import contextlib
import hmac
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel
from tornado import iostream, web
from tornado.http1connection import HTTP1Connection

from kernelgate.errors import (
    InvalidField,
    MethodNotAllowed,
    Refusal,
    SessionEnded,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from kernelgate.gateway.base import Gateway, Handler, as_refusal, refusing_invalid
from kernelgate.gateway.e2b import connect
from kernelgate.gateway.e2b.records import Gone, Sandbox
from kernelgate.gateway.e2b.sandboxes import Sandboxes
from kernelgate.gateway.operations import MAX_BODY_BYTES
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import Service
from kernelgate.tasks import wait_briefly

M = TypeVar("M", bound=BaseModel)

CHECK_S = 2
"""How often a request that lasts makes sure that its key works and its sandbox runs."""

_DISCARDED_BYTES = 64 << 20
_STALL_S = 120
_STOPPING = "the server is shutting down"
_USERS = ("", "user", "sandbox")


class Unsupported(Refusal):
    status = 501
    code = "unsupported"


class HungUp(Refusal):
    status = 499
    code = "hung_up"

    def __init__(self) -> None:
        super().__init__("the client hung up")


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    serve: Callable[["Call"], Awaitable[Any]]
    """Gives the reply's JSON, or None if it has sent a stream or there is no content."""
    kind: Literal["control", "sandbox", "unary", "stream"]
    """The first takes a key, and the others a sandbox's token. The last two are Connect's."""
    status: int = 200
    endless_body: bool = False


def token_of(gateway: Gateway, sandbox_id: str) -> str:
    return gateway.links.signer.signature("e2b sandbox", sandbox_id)


@web.stream_request_body
class Call(Handler):
    """It authenticates before it reads a body, and no call to the service is ever cancelled."""

    caller: Caller
    sandbox: Sandbox
    """On the routes that take a token."""

    def initialize(self, routes: dict[str, Route]) -> None:
        self.body_unread = True
        self.hung_up = asyncio.Event()
        self._routes = routes
        self._route = routes.get(self.request.method or "") or next(iter(routes.values()))
        self._chunks: asyncio.Queue[bytes | None] = asyncio.Queue(4)
        self._refusal: Refusal | None = None
        self._work: asyncio.Task[Any] | None = None
        self._sending = asyncio.Lock()
        """Tornado never resolves a flush that another has overtaken."""
        self._sent_at: float | None = None
        self._checked_at = time.monotonic()

    @property
    def service(self) -> Service:
        return self.gateway.service

    @property
    def sandboxes(self) -> Sandboxes:
        return self.gateway.part(Sandboxes)

    async def prepare(self) -> None:
        assert isinstance(self.request.connection, HTTP1Connection)
        self.route, most = f"/e2b{self._route.path}", _DISCARDED_BYTES
        try:
            self.check_host()
            if self.request.method not in self._routes:
                raise MethodNotAllowed(f"this route takes {', '.join(self._routes)}")
            await (self._take_key() if self._route.kind == "control" else self._take_token())
        except Refusal as refusal:
            # Many clients read no answer until they have sent all of their body.
            self._refusal = refusal
        else:
            most = 1 << 40 if self._route.endless_body else most
            self._work = self.sandboxes.tasks.start(self._serve())
        self.request.connection.set_max_body_size(most)

    async def data_received(self, chunk: bytes) -> None:
        await self._pass_on(chunk)

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.hung_up.set()
        with contextlib.suppress(asyncio.QueueFull):
            self._chunks.put_nowait(b"")

    async def chunks(self) -> AsyncIterator[bytes]:
        """The request's body. A route reads all of it before it sends anything."""
        quiet_since = time.monotonic()
        while not self.hung_up.is_set():
            try:
                async with asyncio.timeout(CHECK_S):
                    chunk = await self._chunks.get()
            except TimeoutError:
                # Input for a command may pause for as long as its sandbox runs.
                if self._route.kind != "stream" and time.monotonic() - quiet_since > _STALL_S:
                    raise Refusal("the request's body stalled") from None
                chunk = b""
            if chunk is None:
                return
            if self._route.kind != "control":
                await self.check()
            if chunk:
                yield chunk
                quiet_since = time.monotonic()
        raise HungUp

    async def body(self, model: type[M], most: int = MAX_BODY_BYTES) -> M:
        raw = bytearray()
        chunks = self.chunks()
        async for chunk in connect.messages(chunks) if self._route.kind == "stream" else chunks:
            raw += chunk
            if len(raw) > most:
                raise TooLarge(f"body: over the limit of {most} bytes", field="body")
        return model.model_validate_json(raw.strip() or b"{}")

    async def check(self) -> None:
        """Refuses once the client has left, the key is revoked or the sandbox does not run."""
        if self.hung_up.is_set():
            raise HungUp
        if time.monotonic() - self._checked_at >= CHECK_S:
            await self.require_running()

    async def require_running(self) -> None:
        self._checked_at = time.monotonic()
        await self.service.access.admit(self.caller, counted=False)
        if (await self.sandboxes.find(self.sandbox.id)).state != "running":
            raise Gone("it is paused")

    async def send(self, data: bytes) -> None:
        """Part of a streamed reply. It waits while the client is behind, so nothing piles up."""
        async with self._sending:
            await self.check()
            self._sent_at = time.monotonic()
            self.write(data)
            flushed = self.flush()
            flushed.add_done_callback(lambda done: done.cancelled() or done.exception())
            while not flushed.done():
                await asyncio.wait([flushed], timeout=CHECK_S)
                await self.check()
        if isinstance(flushed.exception(), iostream.StreamClosedError):
            raise HungUp

    async def send_message(self, message: dict[str, Any]) -> None:
        """One of a stream's, as a Connect envelope or as a line."""
        if self._route.kind == "stream":
            self.set_header("Content-Type", connect.CONTENT_TYPE)
            await self.send(connect.envelope(message))
        else:
            self.set_header("Content-Type", "application/x-ndjson")
            await self.send(json.dumps(message).encode() + b"\n")

    async def keep_alive(self, message: dict[str, Any]) -> None:
        """For a stream that has nothing to say, which a proxy would close."""
        await self.check()
        if time.monotonic() - (self._sent_at or 0) >= self.gateway.settings.ping_interval_s:
            await self.send_message(message)

    async def rest(self, seconds: float) -> None:
        await wait_briefly(self.hung_up, seconds)

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("X-Accel-Buffering", "no")

    def write_error(self, status_code: int, **details: Any) -> None:
        refusal = as_refusal(details.get("exc_info", (None, None))[1], status_code)
        refusal, status = self._in_e2b_terms(refusal)
        if refusal.retry_after_s:
            self.set_header("Retry-After", refusal.retry_after_s)
        if self._route.kind == "stream":
            self.set_status(200)
            self._end_stream({"error": connect.error(refusal, status)})
            return
        rpc = self._route.kind == "unary"
        body = connect.error(refusal, status) if rpc else {"code": status, "message": str(refusal)}
        # Of some errors, the JavaScript SDK shows only the status line.
        self.set_status(status, re.sub(r"[^ -;=?-~]", "?", str(refusal)[:300]))
        self._reply(body)

    async def _answer(self, **_: str) -> None:
        self.body_unread = False
        if self._work is None:
            raise self._refusal or HungUp()
        await self._pass_on(None)
        await asyncio.wait([self._work])
        error = Unavailable(_STOPPING) if self._work.cancelled() else self._work.exception()
        if error and self._sent_at is None:
            raise error
        if error:
            self._break_off(as_refusal(error))
            return
        result = self._work.result()
        if self._route.kind == "stream":
            self._end_stream({})
        elif self._sent_at is None and result is None:
            self.set_status(204)
        elif self._sent_at is None:
            self.set_status(self._route.status)
            self._reply(result)

    get = post = put = patch = delete = head = options = _answer

    async def _serve(self) -> Any:
        if self._route.kind == "control":
            # A server that is stopping waits a moment for these.
            task = asyncio.current_task()
            assert task
            self.gateway.requests.add(task)
            task.add_done_callback(self.gateway.requests.discard)
        with refusing_invalid():
            return await self._route.serve(self)

    async def _take_key(self) -> None:
        if not (key := self.request.headers.get("X-API-Key", "").strip()):
            raise Unauthorized("send a kernelgate key as `X-API-Key`, by setting E2B_API_KEY")
        self.caller = await self.admit(await self.service.access.authenticate(key))

    async def _take_token(self) -> None:
        headers = self.request.headers
        sandbox_id = headers.get("E2b-Sandbox-Id", "")
        given = headers.get("X-Access-Token") or headers.get("E2B-Traffic-Access-Token", "")
        if not hmac.compare_digest(given.encode(), token_of(self.gateway, sandbox_id).encode()):
            raise Unauthorized("send `E2b-Sandbox-Id`, and that sandbox's `X-Access-Token`")
        sandbox = await self.sandboxes.find(sandbox_id)
        self.caller = await self.admit(sandbox.caller)
        if sandbox.state == "paused":
            if not sandbox.auto_resume:
                raise Gone("it is paused. Connect to it first")
            left_s = sandbox.expires_at - time.time() - 1
            sandbox = await self.sandboxes.resume(sandbox, min(sandbox.timeout_s, left_s))
        self.sandbox = sandbox
        self._check_user()

    def _check_user(self) -> None:
        user = self.get_query_argument("username", "")
        scheme, _, encoded = self.request.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            with contextlib.suppress(ValueError):
                user = base64.b64decode(encoded).decode().partition(":")[0]
        if user not in _USERS:
            raise InvalidField("user", "a sandbox has only the unprivileged user `user`")

    async def _pass_on(self, chunk: bytes | None) -> None:
        """Waits while the route is behind. Once that has ended, the rest is discarded."""
        if self._work and not self._work.done():
            put = asyncio.ensure_future(self._chunks.put(chunk))
            await asyncio.wait((put, self._work), return_when="FIRST_COMPLETED")
            put.cancel()

    def _in_e2b_terms(self, refusal: Refusal) -> tuple[Refusal, int]:
        if isinstance(refusal, SessionEnded):
            refusal = Gone(str(refusal))
        if isinstance(refusal, Gone) and self._route.kind != "control":
            return refusal, 502
        return refusal, 400 if refusal.status == 422 else refusal.status

    def _break_off(self, refusal: Refusal) -> None:
        if self._route.kind == "stream":
            self._end_stream({"error": connect.error(*self._in_e2b_terms(refusal))})
        else:
            # Closing is the only way left to tell the client that the reply is incomplete.
            assert isinstance(self.request.connection, HTTP1Connection)
            self.request.connection.close()

    def _end_stream(self, trailer: dict[str, Any]) -> None:
        self.set_header("Content-Type", connect.CONTENT_TYPE)
        self.finish(connect.envelope(trailer, connect.END))

    def _reply(self, body: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(body))


class SignedUrl(Call):
    """The SDKs drop `/e2b` from these, and put no sandbox's id in them."""

    async def _take_key(self) -> None:
        raise Unsupported("`download_url` and `upload_url` do not work here. Use `files.read`")
