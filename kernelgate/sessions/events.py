"""A session's numbered events.

An event is stored before any reader sees it, so its number outlasts a crash. A reader keeps only
a position and catches up from the store, so a slow one costs no memory and stalls nobody.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import Connection

from kernelgate.errors import StorageError
from kernelgate.schemas.messages import Event, Message
from kernelgate.sessions.context import Context
from kernelgate.sessions.ledger import Announcement
from kernelgate.store import events, sessions

T = TypeVar("T")

_BATCH_S = 0.015
_RETRY_S = 1
_STREAM_CHARS = 64 << 10
"""Even escaped, this stays under the 1 MiB that many websocket clients allow a message."""


class EventLog:
    def __init__(self, context: Context, session_id: str) -> None:
        self._db = context.store.db
        self._tasks = context.tasks
        self._on_news = context.on_news
        self._session_id = session_id
        self._pending: list[Announcement] = []
        self._timer: asyncio.TimerHandle | None = None
        self._writing = asyncio.Lock()
        self._published = 0
        self._waiting: set[asyncio.Future[tuple[int, list[Event]]]] = set()

    def append(self, execution_id: str | None, message: Message) -> bool:
        """Gives False if the message's text was only added to the event before it."""
        if self._pending and _continues(self._pending[-1], execution_id, message):
            self._pending[-1][1].content["text"] += message.content["text"]
            return False
        self._pending += ((execution_id, piece) for piece in _pieces(message))
        self._schedule(_BATCH_S)
        return True

    async def commit(self, change: Callable[[Connection], tuple[T, Sequence[Announcement]]]) -> T:
        """Store the pending events, `change` and the events that it gives, all or nothing."""

        def write(db: Connection) -> tuple[T, list[Event]]:
            result, more = change(db)
            return result, events.append(db, self._session_id, [*batch, *more])

        async with self._writing:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            batch, self._pending = self._pending, []
            try:
                result, stored = await self._db.write(write)
            except StorageError:
                self._pending[:0] = batch
                self._schedule(_RETRY_S)
                raise
            self.publish(stored)
        return result

    async def flush(self) -> None:
        if self._pending:
            await self.commit(lambda _: (None, ()))

    def publish(self, stored: list[Event]) -> None:
        """Wake the readers. Those who are waiting get the batch, which saves them a query."""
        self._published += 1
        self._on_news(self._session_id)
        for reader in self._waiting:
            if not reader.done():
                reader.set_result((self._published, stored))

    async def read(self, after: int) -> AsyncGenerator[Event, None]:
        seen = -1
        while True:
            batch: list[Event] = []
            if seen == self._published:
                seen, batch = await self._next_batch()
            if not batch or batch[0].seq != after + 1:
                seen = self._published
                batch, ended = await self._db.read(page, self._session_id, after)
                if batch:
                    seen = -1
                elif ended:
                    return
            for event in batch:
                after = event.seq
                yield event
                if is_last(event):
                    return

    async def _next_batch(self) -> tuple[int, list[Event]]:
        reader: asyncio.Future[tuple[int, list[Event]]] = asyncio.Future()
        self._waiting.add(reader)
        try:
            return await reader
        finally:
            self._waiting.discard(reader)

    def _schedule(self, delay_s: float) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._flush_later)

    def _flush_later(self) -> None:
        self._timer = None
        self._tasks.start(self.flush())


def page(db: Connection, session_id: str, after: int) -> tuple[list[Event], bool]:
    """Stored events, and whether the session has ended."""
    ended = sessions.get(db, session_id).end_reason is not None
    return events.of_session(db, session_id, after), ended


def is_last(event: Event) -> bool:
    return event.message.channel == "service" and event.message.type == "session_ended"


def _pieces(message: Message) -> Iterator[Message]:
    text = message.content["text"] if message.type == "stream" else ""
    if len(text) <= _STREAM_CHARS:
        yield message
        return
    for start in range(0, len(text), _STREAM_CHARS):
        header = {**message.header, "msg_id": f"{message.id}-{start}"}
        content = {**message.content, "text": text[start : start + _STREAM_CHARS]}
        yield message.model_copy(update={"header": header, "content": content})


def _continues(last: Announcement, execution_id: str | None, message: Message) -> bool:
    before = last[1]
    return (
        before.type == message.type == "stream"
        and (last[0], before.parent_id) == (execution_id, message.parent_id)
        and before.content["name"] == message.content["name"]
        and len(before.content["text"]) + len(message.content["text"]) <= _STREAM_CHARS
    )
