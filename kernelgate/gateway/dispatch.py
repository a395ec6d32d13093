"""The handler of typed routes, such as those of `/v1`."""

import re
from typing import Any
from urllib.parse import quote

from kernelgate.errors import InvalidField
from kernelgate.gateway.base import refusing_invalid
from kernelgate.gateway.links import Signature
from kernelgate.gateway.routes import RouteContext, TypedRoute
from kernelgate.gateway.streaming import StreamingHandler
from kernelgate.schemas.executions import UNFINISHED
from kernelgate.schemas.server import Download
from kernelgate.schemas.sessions import Caller

_SHOWN_INLINE = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Dispatcher(StreamingHandler[TypedRoute]):
    """Parses the arguments that a route's function declares, calls it and sends its result."""

    async def identify(self) -> Caller:
        request = self.request
        by_link = "signature" in request.query_arguments and "Authorization" not in request.headers
        if by_link and self.route.takes_link:
            return await self.admit(self.gateway.links.verify(request.path, self.query(Signature)))
        return await self.authenticate()

    async def serve(self) -> Any:
        self.gateway.track_current_task()
        context = RouteContext(self.gateway, self.caller, self.request.headers, self.base_url)
        with refusing_invalid():
            result = await self.route.function(context, **self._arguments())
        if etag := getattr(result, "etag", None):
            self.set_header("ETag", etag)
        if isinstance(result, Download):
            await self._send_download(result)
        return result

    def respond(self, result: Any) -> None:
        if result is None:
            self.set_status(204)
        elif not isinstance(result, Download):
            unfinished = getattr(result, "status", None) in UNFINISHED
            self.reply(result, 202 if unfinished else self.route.status)

    def _arguments(self) -> dict[str, Any]:
        route = self.route
        arguments: dict[str, Any] = {}
        for name, text in self.path_kwargs.items():
            if route.types[name] is int and not re.fullmatch(r"[0-9]{1,9}", text):
                raise InvalidField(name, "must be a whole number")
            arguments[name] = route.types[name](text)
        if model := route.model("query"):
            arguments["query"] = self.query(model)
        if model := route.model("body"):
            arguments["body"] = self.body(model)
        if route.streams_body:
            arguments["upload"] = self.chunks()
        return arguments

    async def _send_download(self, download: Download) -> None:
        """Sends a file. User code made its bytes, so a browser gets them on an opaque origin."""
        how = "inline" if download.mime_type in _SHOWN_INLINE else "attachment"
        name = download.name.rpartition("/")[2]
        fallback = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
        disposition = f"{how}; filename=\"{fallback}\"; filename*=UTF-8''{quote(name, safe='')}"
        self.set_header("Content-Disposition", disposition)
        self.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
        self.set_header("Content-Type", download.mime_type)
        if download.size is not None:
            self.set_header("Content-Length", download.size)
        # One chunk is held back, so that a read which fails at its very end never looks complete.
        held = await anext(download.chunks, b"")
        async for chunk in download.chunks:
            await self.send(held)
            held = chunk
        self.write(held)
