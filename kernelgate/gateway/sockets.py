"""What every websocket shares: a key, an exact Origin, pings, and an orderly end."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from tornado import websocket

from kernelgate.errors import Refusal
from kernelgate.gateway.base import Handler
from kernelgate.schemas.sessions import Caller

_RESTARTING = 1012
_SERVER_ERROR = 1011

log = logging.getLogger(__name__)


class Socket(Handler, websocket.WebSocketHandler):
    caller: Caller
    _pump: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        self.check_host()
        self.caller = await self.authenticate(in_query=True)

    def check_origin(self, origin: str) -> bool:
        allowed = self.gateway.settings.allowed_origins
        return (
            origin in allowed
            or origin == "/".join(self.base_url.split("/")[:3])
            or super().check_origin(origin)
        )

    def pump(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` for as long as the socket is open, and close the socket when it returns."""
        self.set_nodelay(True)
        self.gateway.sockets.add(self)
        self._pump = asyncio.create_task(work)
        self._pump.add_done_callback(self._pumped)

    async def send(self, data: str | bytes) -> None:
        """Waits while the reader is behind, so that nothing piles up here."""
        with contextlib.suppress(websocket.WebSocketClosedError):
            await self.write_message(data, binary=isinstance(data, bytes))

    def shut_down(self) -> None:
        self.close(_RESTARTING, "the server is shutting down")

    def on_close(self) -> None:
        self.gateway.sockets.discard(self)
        if self._pump:
            self._pump.cancel()

    def _pumped(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Refusal):
            log.error("the websocket %r failed", self.request.path, exc_info=error)
        self.close(_SERVER_ERROR if error else 1000)
