"""A session's writes to the store, in order, and the numbered events that go with them.

An event is stored before any reader sees it, so its number outlasts a crash. A reader keeps only
a position and catches up from the store, so a slow one costs no memory and stalls nobody.
"""

import asyncio
import collections
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from kernelgate.errors import LeaseLost, NotFound, StorageError
from kernelgate.schemas.messages import Event, Message
from kernelgate.store import events, file_groups, sessions
from kernelgate.store.database import Database
from kernelgate.tasks import Tasks

T = TypeVar("T")

NewEvent = tuple[str | None, Message]
"""An event that is not numbered yet, with its execution's id."""

_BATCH_S = 0.015
_START_BATCH_S = 0.05
"""For the events that only say that a cell has begun. A short cell stores them with its end."""
_RETRY_S = 1
_STREAM_CHARS = 64 << 10
"""Even escaped, this stays under the 1 MiB that many websocket clients allow a message."""
_WRITE_FAILED = (
    "The server failed to store a change to this session, so its files, output or history may "
    "lack something. The server's log has the cause."
)

log = logging.getLogger(__name__)


@dataclass
class _Write:
    events: list[NewEvent]
    change: Callable[[Connection], Any]
    announce: Callable[[Any], Sequence[NewEvent]] | None
    instead: Callable[[Connection], Any] | None
    stored: asyncio.Future[Any]
    faults: int = 0
    """How often it has failed for another reason than a failure of the store."""
    attempt: asyncio.Future[Any] | None = None
    """Its transaction. If the task that waits for this is cancelled, the next one takes over."""


class Journal:
    """Makes each of a session's writes exactly once, or else names the failure.

    What has happened is `record`ed, and waits here for as long as the store fails. What may only
    happen once it is stored is `commit`ted, which fails unless all before it is stored too.
    """

    def __init__(
        self, db: Database, tasks: Tasks, session_id: str, on_events: Callable[[str], None]
    ) -> None:
        self._db = db
        self._tasks = tasks
        self._on_events = on_events
        self._session_id = session_id
        self._pending: list[NewEvent] = []
        self._backlog: collections.deque[_Write] = collections.deque()
        self._timer: asyncio.TimerHandle | None = None
        self._delay_s = 0.0
        self._writing = asyncio.Lock()
        self._published = 0
        self._waiting: set[asyncio.Future[tuple[int, list[Event]]]] = set()

    @property
    def behind(self) -> bool:
        return bool(self._pending or self._backlog)

    def append(self, execution_id: str | None, message: Message) -> bool:
        """Gives False if the message's text was only added to the event before it."""
        if self._pending and _continues(self._pending[-1], execution_id, message):
            self._pending[-1][1].content["text"] += message.content["text"]
            return False
        self._pending += ((execution_id, piece) for piece in _pieces(message))
        self._schedule(_START_BATCH_S if message.type in ("status", "execute_input") else _BATCH_S)
        return True

    def record(
        self,
        change: Callable[[Connection], T],
        announce: Callable[[T], Sequence[NewEvent]] | None = None,
        *,
        instead: Callable[[Connection], T] | None = None,
    ) -> asyncio.Future[T | None]:
        """Gives the result to come, which is None if the session was purged first.

        The events so far, `change` and the events that announce it are one transaction.

        If `change` keeps raising an unexpected exception, `instead` is made in its place, and must
        tell the client so. Without one, the result is None and the next cell gets a warning.
        """
        stored: asyncio.Future[T | None] = asyncio.Future()
        self._backlog.append(_Write(self._pending, change, announce, instead, stored))
        self._pending = []
        self._schedule(_BATCH_S)
        return stored

    async def commit(
        self,
        change: Callable[[Connection], T],
        announce: Callable[[T], Sequence[NewEvent]] | None = None,
    ) -> T:
        """If this raises an error, `change` was not made and never will be, or the lease is over.

        A cancellation does not stop a transaction that has been handed to the database.
        """
        async with self._writing:
            await self._catch_up()
            result: T
            result, _ = await asyncio.shield(self._submit([], change, announce))
        return result

    async def flush(self) -> None:
        """Raises `StorageError` if anything is left to store."""
        if self.behind:
            async with self._writing:
                await self._catch_up()

    async def try_flush(self) -> None:
        try:
            await self.flush()
        except StorageError as error:
            log.error("session %s: writes wait for the store: %s", self._session_id, error)

    async def _catch_up(self) -> None:
        if self._pending:
            self.record(self._require_session)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        try:
            while self._backlog:
                await self._store_first()
        except LeaseLost:
            # A lease never comes back, and the cluster has settled what was under way.
            raise
        except BaseException:
            self._schedule(_RETRY_S)
            raise

    async def _store_first(self) -> None:
        write, result = self._backlog[0], None
        write.attempt = write.attempt or self._submit(write.events, write.change, write.announce)
        try:
            result, _ = await asyncio.shield(write.attempt)
        except StorageError:
            write.attempt = None
            raise
        except Exception as error:
            purged = isinstance(error, NotFound) and not await self._db.read(
                sessions.find, self._session_id
            )
            if not purged:
                log.exception("session %s: a write failed", self._session_id)
                if substitutes := self._substitutes(write):
                    self._backlog.popleft()
                    self._backlog.extendleft(reversed(substitutes))
                    return
        self._backlog.popleft()
        if not write.stored.cancelled():
            write.stored.set_result(result)

    def _substitutes(self, failed: _Write) -> list[_Write]:
        """What to store in place of a write that was rolled back for an unexpected exception.

        First its events and its change are tried apart, so that neither is lost for the other's
        fault. Whichever fails again is replaced by word of the failure.
        """
        again = replace(failed, events=[], faults=failed.faults + 1, attempt=None)
        if failed.faults == 0:
            alone = _Write(failed.events, self._require_session, None, None, asyncio.Future(), 1)
            return [alone, again] if failed.events else [again]
        if failed.faults == 1 and failed.instead:
            return [replace(again, change=failed.instead)]
        if failed.change != self._warn_of_failure:
            return [replace(again, change=self._warn_of_failure, announce=None)]
        return []

    def _require_session(self, db: Connection) -> None:
        """Raises `NotFound` if the session was purged, which drops the events of the write."""
        sessions.get(db, self._session_id)

    def _warn_of_failure(self, db: Connection) -> None:
        file_groups.notify(db, self._session_id, [_WRITE_FAILED])

    def _submit(
        self,
        batch: list[NewEvent],
        change: Callable[[Connection], Any],
        announce: Callable[[Any], Sequence[NewEvent]] | None,
    ) -> asyncio.Future[tuple[Any, list[Event]]]:
        def write(db: Connection) -> tuple[Any, list[Event]]:
            result = change(db)
            more = announce(result) if announce else ()
            return result, events.append(db, self._session_id, [*batch, *more])

        attempt = self._db.submit(write)
        attempt.add_done_callback(self._publish)
        return attempt

    def _publish(self, attempt: asyncio.Future[tuple[Any, list[Event]]]) -> None:
        """Wake the readers. Those who are waiting get the batch, which saves them a query."""
        if not attempt.exception() and (stored := attempt.result()[1]):
            self._published += 1
            for reader in self._waiting:
                if not reader.done():
                    reader.set_result((self._published, stored))
            self._on_events(self._session_id)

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
        """A timer that is running stays, unless it is a start's and other events would wait."""
        loop = asyncio.get_running_loop()
        if self._timer:
            if self._delay_s != _START_BATCH_S or self._timer.when() <= loop.time() + delay_s:
                return
            self._timer.cancel()
        self._timer, self._delay_s = loop.call_later(delay_s, self._flush_later), delay_s

    def _flush_later(self) -> None:
        self._timer = None
        self._tasks.start(self.try_flush())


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


def _continues(last: NewEvent, execution_id: str | None, message: Message) -> bool:
    before = last[1]
    return (
        before.type == message.type == "stream"
        and (last[0], before.parent_id) == (execution_id, message.parent_id)
        and before.content["name"] == message.content["name"]
        and len(before.content["text"]) + len(message.content["text"]) <= _STREAM_CHARS
    )
