"""`/mcp`: checks the Origin and the credentials, and knows whether a reply went out."""

import contextlib
import json

from tornado import iostream

from kernelgate.errors import Forbidden, Refusal, Unauthorized
from kernelgate.gateway.base import Handler
from kernelgate.gateway.model import asgi, origins
from kernelgate.gateway.model.mcp_options import McpOptions
from kernelgate.gateway.model.mcp_requests import McpRequest
from kernelgate.gateway.model.oauth.grants import Grants
from kernelgate.gateway.routes import RouteContext
from kernelgate.gateway.streaming import wait_until_sent
from kernelgate.schemas import operations as op
from kernelgate.schemas.sessions import Caller

_NOTICE_BYTES = 16 << 10


class McpHandler(Handler):
    """Passes each request to the SDK's server, and records that an outcome was delivered."""

    _hung_up = False

    def set_default_headers(self) -> None:
        super().set_default_headers()
        origins.add_cors_headers(self)

    def prepare(self) -> None:
        self.check_host()
        origin = self.request.headers.get("Origin")
        if origin is not None and not self.allows_origin(origin):
            raise Forbidden("this Origin is not served. The operator can add it to allowed_origins")

    def on_connection_close(self) -> None:
        self._hung_up = True

    def options(self) -> None:
        self.set_status(204)

    async def post(self) -> None:
        self.gateway.track_current_task()
        try:
            key = await self._identify()
        except Unauthorized as refusal:
            self._challenge(refusal)
            return
        options = self.query(McpOptions)
        await asgi.load("kernelgate.gateway.model.mcp_server")
        from kernelgate.gateway.model.mcp_server import application

        context = RouteContext(self.gateway, key, self.request.headers, self.base_url)
        mcp_request = McpRequest(context, options)
        if isinstance(cancelled_id := self._cancelled_id(), str | int):
            await mcp_request.cancel_other(cancelled_id)
        response = await asgi.call(application, self.request, mcp_request=mcp_request)
        await self._send(response, mcp_request)

    get = delete = post

    async def _identify(self) -> Caller:
        """Authenticates a key or an OAuth token. No other route takes the latter."""
        try:
            return await self.authenticate()
        except Unauthorized:
            token = self.request.headers.get("Authorization", "").strip().partition(" ")[2].strip()
            if token and (grant := await self.gateway.component(Grants).find("access", token)):
                return await self.admit(Caller(key_id=grant.key_id))
            raise

    def _challenge(self, refusal: Unauthorized) -> None:
        """Refuses with the header from which a client discovers OAuth."""
        metadata = f"{self.base_url}/.well-known/oauth-protected-resource/mcp"
        error = 'error="invalid_token", ' if "Authorization" in self.request.headers else ""
        self.set_header("WWW-Authenticate", f'Bearer {error}resource_metadata="{metadata}"')
        self.reply(refusal.body(), refusal.status)

    def _cancelled_id(self) -> object:
        """Returns the id of the request that this one cancels, if it is such a notification."""
        if len(self.request.body) <= _NOTICE_BYTES:
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                message = json.loads(self.request.body)
                if message["method"] == "notifications/cancelled":
                    return message["params"]["requestId"]
        return None

    async def _send(self, response: asgi.AsgiResponse, mcp_request: McpRequest) -> None:
        """Sends the reply, and marks its outcome as delivered just before the last byte goes out.

        Any later, and a client that has read it could run the same code on purpose before the
        delivery is recorded, and be given the old outcome.
        """
        response.set_head_on(self)
        body = response.body
        if mcp_request.finished and not (self._hung_up or await mcp_request.is_cancelled()):
            self.set_header("Content-Length", len(body))
            self.write(body[:-1])
            body = body[-1:]
            with contextlib.suppress(iostream.StreamClosedError, Refusal):
                await wait_until_sent(self.flush())
                if not self._hung_up:
                    caller, execution_id = mcp_request.finished
                    await self.gateway.service.call(caller, op.MarkDelivered(execution_id))
        self.finish(body or None)
