"""What every websocket shares: a key, an exact Origin, and an orderly end."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field
from tornado import websocket
from websockets.frames import CloseCode

from kernelgate.errors import Refusal, StorageError, Unauthorized
from kernelgate.gateway.base import Gateway, Handler, report
from kernelgate.schemas.sessions import Caller

E = TypeVar("E", bound=BaseModel)

_RECHECK_S = 0.25
_RECHECK_COOKIES_S = 2


class AfterQuery(BaseModel):
    """Selects the events that follow one which the client already has."""

    after: int = Field(0, ge=0, lt=2**62, description="The last `seq` that was seen.")


class Socket(Handler, websocket.WebSocketHandler):
    """An authenticated websocket. It is closed when its key stops working or the server stops."""

    caller: Caller
    _task: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        self.check_host()
        self.caller = await self.authenticate(in_query=True)

    def check_origin(self, origin: str) -> bool:
        return self.allows_origin(origin) or super().check_origin(origin)

    def run_while_open(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` for as long as the socket is open, and closes the socket when it returns."""
        self.set_nodelay(True)
        self.gateway.sockets.add(self)
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._on_task_done)

    async def send(self, data: str | bytes) -> None:
        """Sends a message, and waits while the reader is behind, so that nothing piles up here."""
        with contextlib.suppress(websocket.WebSocketClosedError):
            await self.write_message(data, binary=isinstance(data, bytes))

    def shut_down(self) -> None:
        self.close(CloseCode.SERVICE_RESTART, "the server is shutting down")

    def refuse(self, refusal: Refusal) -> None:
        """Closes the socket. Nothing more is sent, even if the client ignores the closing."""
        self.close(CloseCode.POLICY_VIOLATION, str(refusal))
        Socket.on_close(self)

    def on_close(self) -> None:
        self.gateway.sockets.discard(self)
        if self._task:
            self._task.cancel()

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        if error := None if task.cancelled() else task.exception():
            report(error, f"the websocket {self.request.path!r}")
        self.close(CloseCode.INTERNAL_ERROR if error else CloseCode.NORMAL_CLOSURE)


class EventSocket(Socket, Generic[E]):
    """Sends the numbered events of one session, run or refinement, from `?after=SEQ` on."""

    async def prepare(self) -> None:
        await super().prepare()
        self._after = self.query(AfterQuery).after
        self.source_id = await self.find_source(self.path_kwargs["id"])

    async def find_source(self, id: str) -> str:
        """Returns the id of what has the events, or refuses if the caller may not see it."""
        raise NotImplementedError

    def events(self, after: int) -> AsyncGenerator[E, None]:
        raise NotImplementedError

    def view(self, event: E) -> BaseModel | None:
        """Returns what the client is sent for the event, if anything."""
        return event

    def open(self, *_: str, **__: str) -> None:
        self.run_while_open(self._forward())

    async def send_refusal(self, refusal: Refusal) -> None:
        """Answers a bad message. The answer is not a stored event, so it has no number."""
        content = refusal.body()["error"]
        notice = {"seq": None, "execution_id": None, "type": "refused", "content": content}
        await self.send(json.dumps(notice))

    async def _forward(self) -> None:
        async with contextlib.aclosing(self.events(self._after)) as events:
            async for event in events:
                if view := self.view(event):
                    await self.send(view.model_dump_json())


async def watch_keys(gateway: Gateway) -> None:
    """Closes the sockets that may no longer be open. It runs until it is cancelled."""
    await asyncio.gather(_watch_callers(gateway), _watch_cookies(gateway))


async def _watch_callers(gateway: Gateway) -> None:
    """Closes the sockets of keys that have been revoked or suspended."""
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
    """Closes the sockets of browsers that have signed out, or whose cookie has expired."""
    while gateway.signed_in:
        await asyncio.sleep(_RECHECK_COOKIES_S)
        for socket in [each for each in gateway.sockets if each.caller.in_notebook]:
            # `_watch_callers` deals with a key that is refused.
            with contextlib.suppress(Refusal, StorageError):
                if await gateway.signed_in(socket) is None:
                    socket.refuse(Unauthorized("this browser is no longer signed in"))
