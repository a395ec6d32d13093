"""What every websocket shares: a key, an exact Origin, pings, and an orderly end."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from tornado import websocket

from kernelgate.errors import Refusal, StorageError, Unauthorized
from kernelgate.gateway.base import Gateway, Handler
from kernelgate.schemas.sessions import Caller

_POLICY_VIOLATION = 1008
_RESTARTING = 1012
_SERVER_ERROR = 1011
_RECHECK_S = 0.25
_RECHECK_COOKIES_S = 2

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

    def refuse(self, refusal: Refusal) -> None:
        """Nothing more is sent, even if the client ignores the closing."""
        self.close(_POLICY_VIOLATION, str(refusal))
        Socket.on_close(self)

    def on_close(self) -> None:
        self.gateway.sockets.discard(self)
        if self._pump:
            self._pump.cancel()

    def _pumped(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Refusal | StorageError):
            log.error("the websocket %r failed", self.request.path, exc_info=error)
        self.close(_SERVER_ERROR if error else 1000)


async def watch_keys(gateway: Gateway) -> None:
    """Closes the sockets whose right to be open has ended. Runs until it is cancelled."""
    await asyncio.gather(_watch_callers(gateway), _watch_cookies(gateway))


async def _watch_callers(gateway: Gateway) -> None:
    """A key may be revoked or suspended."""
    while True:
        await asyncio.sleep(_RECHECK_S)
        for caller in {socket.caller for socket in gateway.sockets}:
            try:
                await gateway.service.access.admit(caller, counted=False)
            except Refusal as refusal:
                for socket in [s for s in gateway.sockets if s.caller == caller]:
                    socket.refuse(refusal)
            except StorageError:
                break


async def _watch_cookies(gateway: Gateway) -> None:
    """A browser may sign out, and its cookie may expire."""
    while gateway.signed_in:
        await asyncio.sleep(_RECHECK_COOKIES_S)
        for socket in [each for each in gateway.sockets if each.caller.in_notebook]:
            # A key that is refused is `_watch_callers`'s to find.
            with contextlib.suppress(Refusal, StorageError):
                if await gateway.signed_in(socket) is None:
                    socket.refuse(Unauthorized("this browser is no longer signed in"))
