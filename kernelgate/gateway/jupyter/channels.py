"""`/api/kernels/{id}/channels`: the messaging protocol, on one websocket."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from tornado import websocket

from kernelgate.errors import Conflict, NotFound, Refusal, TooManyRequests
from kernelgate.gateway.base import report
from kernelgate.gateway.jupyter import framing, incoming, outgoing
from kernelgate.gateway.jupyter.cursors import ClientCursors, Cursor
from kernelgate.gateway.sockets import Socket
from kernelgate.schemas import operations as op
from kernelgate.schemas.messages import Message

MAX_FRAME_BYTES = 32 << 20
"""This is well above what a kernel takes, so that most oversized messages get an answer."""
_INBOX_MESSAGES = 512
_SMALL_BYTES = 32 << 10


class Channels(Socket):
    """One Jupyter client's connection to a session.

    Shell messages wait in an inbox, from which they join the session's queue in order. Any other
    message waits for the inbox to empty, and is then handled at once. The session's events are sent
    from the client's cursor on, so a client that reconnects misses none.
    """

    _cursor: Cursor | None = None

    @property
    def max_message_size(self) -> int:
        return MAX_FRAME_BYTES

    @property
    def cursor(self) -> Cursor:
        assert self._cursor
        return self._cursor

    async def prepare(self) -> None:
        """Finds the session. One whose budget has ended is accepted, to say so to each request."""
        await super().prepare()
        self._session = await self.gateway.service.session(self.caller, self.path_kwargs["id"])
        if self._session.end_reason == "deleted":
            raise NotFound("the kernel was deleted")
        self._inbox: asyncio.Queue[Message] = asyncio.Queue(_INBOX_MESSAGES)
        self._submitting: asyncio.Task[None] | None = None
        self._last_cell: str | None = None
        """The id of this client's last cell in the queue, until it has finished."""
        self._overflow: TooManyRequests | None = None
        self._shutting_down = asyncio.Lock()

    def select_subprotocol(self, subprotocols: list[str]) -> str | None:
        self._subprotocol = framing.V1 if framing.V1 in subprotocols else None
        return self._subprotocol

    def open(self, *_: str, **__: str) -> None:
        name, session = self.get_query_argument("session_id", ""), self._session
        self._cursor = Cursor.new(self.caller, session.id, name, session.last_seq, self._evict)
        self.run_while_open(self._forward())

    async def on_message(self, frame: str | bytes) -> None:
        """Handles one frame. Tornado reads no other until this returns."""
        request = None
        try:
            sent = framing.decode(frame, self._subprotocol)
            request = incoming.envelope(sent, self.cursor.client)
            incoming.fill(request, sent)
        except Refusal as refusal:
            await self._send_messages(outgoing.refused(request, refusal))
            return
        handle = self._own_requests().get(request.type)
        if request.channel == "shell" and not handle:
            await self._inbox.put(request)
            if self._submitting is None or self._submitting.done():
                self._submitting = self.gateway.track(asyncio.create_task(self._empty_inbox()))
            if len(frame) > _SMALL_BYTES:
                await self._inbox.join()
        else:
            await self._inbox.join()
            await self._handle_or_refuse(handle or self._send_to_kernel, request)

    def on_pong(self, data: bytes) -> None:
        """Moves the cursor on, since a pong confirms the event whose number its ping carried."""
        if self._cursor and data.isdigit():
            self._cursor.position = max(self._cursor.position, int(data[:18]))

    def on_close(self) -> None:
        """Saves the client's position. The kernel stays, and what is in the inbox still runs."""
        super().on_close()
        if self._cursor:
            self.gateway.component(ClientCursors).detach(self._cursor)

    def _own_requests(self) -> dict[str, Callable[[Message], Awaitable[None]]]:
        """Returns the handlers of the requests that the server answers in the kernel's place."""
        return {"interrupt_request": self._interrupt, "shutdown_request": self._shut_kernel_down}

    async def _empty_inbox(self) -> None:
        while not self._inbox.empty():
            await self._handle_or_refuse(self._submit, self._inbox.get_nowait())
            self._inbox.task_done()

    async def _handle_or_refuse(
        self, handle: Callable[[Message], Awaitable[None]], request: Message
    ) -> None:
        try:
            await self.admit(self.caller)
            await handle(request)
        except Exception as error:
            await self._send_messages(outgoing.refused(request, report(error, "a Jupyter message")))

    async def _submit(self, request: Message) -> None:
        """Queues a shell message.

        Once a cell finds the queue full, all later ones are refused too, until those ahead have
        run. Otherwise running a long notebook would skip some cells and go on with later ones.
        """
        is_cell = request.type == "execute_request"
        if is_cell and self._overflow and self._last_cell:
            raise self._overflow.with_traceback(None)
        before = self._last_cell
        if is_cell:
            self._last_cell, self._overflow = request.id, None
        try:
            await self.gateway.service.call(
                self.caller, op.QueueMessage(self.cursor.kernel_id, request)
            )
        except Refusal as refusal:
            if is_cell:
                self._last_cell = before
                self._overflow = refusal if isinstance(refusal, TooManyRequests) else None
            raise

    async def _send_to_kernel(self, message: Message) -> None:
        try:
            await self.gateway.service.call(
                self.caller, op.SendMessage(self.cursor.kernel_id, message)
            )
        except Conflict:
            # A kernel ignores input that nobody is waiting for.
            if message.channel != "stdin":
                raise

    async def _interrupt(self, request: Message) -> None:
        await self.gateway.service.call(self.caller, op.Interrupt(self.cursor.kernel_id))
        await self._send_messages(outgoing.answer(request, {"status": "ok"}))

    async def _shut_kernel_down(self, request: Message) -> None:
        service, restart = self.gateway.service, bool(request.content.get("restart"))
        async with self._shutting_down:
            if restart:
                await service.call(self.caller, op.Restart(self.cursor.kernel_id))
            else:
                await service.call(self.caller, op.EndSession(self.cursor.kernel_id, purge=False))
            await self._send_messages(
                outgoing.answer(request, {"status": "ok", "restart": restart})
            )

    async def _forward(self) -> None:
        """Sends the session's events from the cursor on, and `dead` once the kernel is deleted.

        After any other end of the session, the socket stays open, to refuse each request.
        """
        service, cursor = self.gateway.service, self.cursor
        await asyncio.shield(self.gateway.component(ClientCursors).attach(cursor))
        if cursor.orphaned:
            # Jupyter's word for "the kernel died, so stop waiting".
            await self._send_messages([outgoing.status("restarting")])
        events = service.events(self.caller, cursor.kernel_id, cursor.position)
        async with contextlib.aclosing(events):
            async for event in events:
                message = event.message
                idle = message.content.get("execution_state") == "idle"
                if idle and message.parent_id == self._last_cell:
                    self._last_cell = None
                if frame := self._frame(message):
                    await self._deliver(frame, event.seq)
        with contextlib.suppress(NotFound):
            if (await service.session(self.caller, cursor.kernel_id)).end_reason != "deleted":
                await asyncio.Future()
        async with self._shutting_down:
            await self._send_messages([outgoing.status("dead")])

    async def _deliver(self, frame: str | bytes, seq: int) -> None:
        """Sends an event, with a ping whose pong is its receipt, since the protocol has none.

        The ping goes ahead of a small frame, which then arrives with it: some clients answer only
        while they read, and would never confirm their last message.
        """
        small = len(frame) <= _SMALL_BYTES
        if small:
            self._ask_receipt(seq)
        await self.send(frame)
        if not small:
            self._ask_receipt(seq)

    def _ask_receipt(self, seq: int) -> None:
        """Sends a ping with the event's number, if the client is one that can resume."""
        if self.cursor.named:
            with contextlib.suppress(websocket.WebSocketClosedError):
                self.ping(str(seq))

    async def _send_messages(self, messages: list[Message]) -> None:
        for frame in filter(None, map(self._frame, messages)):
            await self.send(frame)

    def _frame(self, message: Message) -> str | bytes | None:
        shown = outgoing.for_client(message, self.cursor.kernel_id, self.cursor.client)
        return framing.encode(shown, self._subprotocol) if shown else None

    def _evict(self) -> None:
        self.close(1000, "another socket has connected with this session_id")
