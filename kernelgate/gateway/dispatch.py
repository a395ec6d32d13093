"""The one handler behind every declared operation."""

import asyncio
import codecs
import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel
from tornado import iostream, routing, web
from tornado.http1connection import HTTP1Connection

from kernelgate.errors import InvalidField, MethodNotAllowed, Refusal, TooLarge
from kernelgate.gateway import large_bodies, operations
from kernelgate.gateway.base import Handler, refusing_invalid
from kernelgate.gateway.links import Signature
from kernelgate.gateway.operations import Call, Operation
from kernelgate.schemas.executions import UNFINISHED
from kernelgate.schemas.server import Download
from kernelgate.schemas.sessions import Caller

MAX_BODY_BYTES = operations.MAX_BODY_BYTES
_DISCARDED_BYTES = 64 << 20
"""A refused body is read to its end up to this size, since many clients read no early answer."""
_SEND_DEADLINE_S = 120
_SHOWN_INLINE = ("image/png", "image/jpeg", "image/gif", "image/webp")


def rules(operations: Sequence[Operation]) -> list[routing.URLSpec]:
    by_pattern: dict[str, dict[str, Operation]] = {}
    for operation in operations:
        pattern = re.sub(r"\{(\w+):path\}", r"(?P<\1>.+)", operation.path)
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern)
        by_pattern.setdefault(pattern, {})[operation.method] = operation
    return [web.url(p, Dispatcher, {"operations": o}) for p, o in by_pattern.items()]


@web.stream_request_body
class Dispatcher(Handler):
    """Authenticates before it reads a body, and holds no more of one than it may need."""

    def initialize(self, operations: dict[str, Operation]) -> None:
        self.body_unread = True
        self._operations = operations
        self._refusal: Refusal | None = None
        self._body = bytearray()
        self._held_bytes = 0
        """What counts against the key's bound on large bodies."""
        self._chunks: asyncio.Queue[bytes | None] = asyncio.Queue(4)
        self._uploading: asyncio.Task[Any] | None = None
        self._hung_up = False

    async def prepare(self) -> None:
        assert isinstance(self.request.connection, HTTP1Connection)
        try:
            self.check_host()
            if self.request.method not in self._operations:
                raise MethodNotAllowed(f"this route takes {', '.join(self._operations)}")
            self._operation = self._operations[self.request.method]
            self.route = self._operation.path
            caller = await self._caller()
            self._call = Call(self.gateway, caller, self.request.headers, self.base_url)
        except Refusal as refusal:
            self._refusal = refusal
        declared = self.request.headers.get("Content-Length", "")
        if not self._refusal and "upload" in self._operation.types:
            self.request.connection.set_max_body_size(1 << 40)
            self._uploading = asyncio.create_task(self._invoke())
        elif declared.isdecimal() and int(declared[:18]) > _DISCARDED_BYTES:
            raise self._refusal or self._too_large()
        else:
            self.request.connection.set_max_body_size(_DISCARDED_BYTES)

    async def data_received(self, chunk: bytes) -> None:
        if self._uploading:
            await self._pass_on(chunk)
        elif not self._refusal:
            try:
                self._keep(chunk)
            except Refusal as refusal:
                self._refusal = refusal
                self._take_body()

    def _keep(self, chunk: bytes) -> None:
        size = len(self._body) + len(chunk)
        if size > self._operation.max_body_bytes:
            raise self._too_large()
        if size > MAX_BODY_BYTES:
            self.gateway.large_bodies.hold(self._call.caller.key_id, len(chunk))
            self._held_bytes += len(chunk)
        self._body += chunk

    def _take_body(self) -> bytes:
        self._release_body()
        body, self._body = self._body, bytearray()
        return bytes(body)

    def _release_body(self) -> None:
        if self._held_bytes:
            self.gateway.large_bodies.release(self._call.caller.key_id, self._held_bytes)
            self._held_bytes = 0

    def _parse_body(self, model: type[BaseModel]) -> BaseModel:
        raw = self._take_body().removeprefix(codecs.BOM_UTF8).strip()
        if len(raw) > MAX_BODY_BYTES:
            large_bodies.check_structure(raw)
        return model.model_validate_json(raw or b"{}")

    def _too_large(self) -> TooLarge:
        most = self._operation.max_body_bytes
        return TooLarge(f"body: over the limit of {most} bytes", field="body")

    def on_connection_close(self) -> None:
        """The operation runs on: hanging up cancels no cell. Half an upload is dropped."""
        super().on_connection_close()
        self._hung_up = True
        self._release_body()
        if self._uploading:
            self._uploading.add_done_callback(lambda task: task.cancelled() or task.exception())
            with contextlib.suppress(asyncio.QueueFull):
                self._chunks.put_nowait(b"")

    async def _answer(self, **_: str) -> None:
        self.body_unread = False
        if self._refusal:
            raise self._refusal
        if self._uploading:
            await self._pass_on(None)
        result = await (self._uploading or self._invoke())
        if etag := getattr(result, "etag", None):
            self.set_header("ETag", etag)
        if result is None:
            self.set_status(204)
        elif isinstance(result, Download):
            await self._send(result)
        else:
            unfinished = getattr(result, "status", None) in UNFINISHED
            self.reply(result, 202 if unfinished else self._operation.status)

    get = post = put = patch = delete = head = options = _answer

    async def _caller(self) -> Caller:
        request = self.request
        by_link = "signature" in request.query_arguments and "Authorization" not in request.headers
        if by_link and self._operation.access == "key_or_link":
            return await self.admit(self.gateway.links.verify(request.path, self.query(Signature)))
        return await self.authenticate()

    async def _invoke(self) -> Any:
        operation, task = self._operation, asyncio.current_task()
        assert task
        self.gateway.requests.add(task)
        task.add_done_callback(self.gateway.requests.discard)
        arguments: dict[str, Any] = {}
        for name, text in self.path_kwargs.items():
            if operation.types[name] is int and not re.fullmatch(r"[0-9]{1,9}", text):
                raise InvalidField(name, "must be a whole number")
            arguments[name] = operation.types[name](text)
        if model := operation.model("query"):
            arguments["query"] = self.query(model)
        if model := operation.model("body"):
            with refusing_invalid():
                arguments["body"] = self._parse_body(model)
        if "upload" in operation.types:
            arguments["upload"] = self._upload()
        with refusing_invalid():
            return await operation.function(self._call, **arguments)

    async def _pass_on(self, chunk: bytes | None) -> None:
        """Waits while the upload is behind. Once it has been refused, the rest is discarded."""
        assert self._uploading
        if not self._uploading.done():
            put = asyncio.ensure_future(self._chunks.put(chunk))
            await asyncio.wait((put, self._uploading), return_when="FIRST_COMPLETED")
            put.cancel()

    async def _upload(self) -> AsyncIterator[bytes]:
        while True:
            try:
                async with asyncio.timeout(_SEND_DEADLINE_S):
                    chunk = await self._chunks.get()
            except TimeoutError:
                raise Refusal("the upload stalled") from None
            if chunk is None:
                return
            if self._hung_up:
                raise Refusal("the upload was cut off")
            yield chunk

    async def _send(self, download: Download) -> None:
        """The bytes are user code's, so a browser gets them on an opaque origin."""
        first = await anext(download.chunks, b"")
        how = "inline" if download.mime_type in _SHOWN_INLINE else "attachment"
        name = download.name.rpartition("/")[2]
        fallback = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
        disposition = f"{how}; filename=\"{fallback}\"; filename*=UTF-8''{quote(name, safe='')}"
        self.set_header("Content-Disposition", disposition)
        self.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
        self.set_header("Content-Type", download.mime_type)
        if download.size is not None:
            self.set_header("Content-Length", download.size)
        self.write(first)
        try:
            async for chunk in download.chunks:
                await asyncio.wait_for(self.flush(), _SEND_DEADLINE_S)
                self.write(chunk)
        except Exception as error:
            # Closing is the only way left to tell the client that the bytes are incomplete.
            assert isinstance(self.request.connection, HTTP1Connection)
            self.request.connection.close()
            if isinstance(error, iostream.StreamClosedError | TimeoutError):
                raise Refusal("the client stopped reading") from error
            raise
