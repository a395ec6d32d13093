"""A session's journal, which stores its numbered events together with its writes."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from kernelgate.errors import NotFound
from kernelgate.schemas.messages import Event, Message
from kernelgate.store import events, file_groups, sessions
from kernelgate.store.database import Database
from kernelgate.store.journal import BATCH_S, Journal, Write
from kernelgate.tasks import Tasks

T = TypeVar("T")

NewEvent = tuple[str | None, Message]
"""An event that is not numbered yet, with its execution's id."""

_START_BATCH_S = 0.05
"""The wait for events that only say that a cell began. A short cell stores them with its end."""
_STREAM_CHARS = 64 << 10
"""Even escaped, this stays under the 1 MiB that many websocket clients allow a message."""
_WRITE_FAILED = (
    "The server failed to store a change to this session, so its files, output or history may "
    "lack something. The server's log has the cause."
)


@dataclass
class _WriteWithEvents(Write):
    """A write that also stores the events that came before it, and those that announce it."""

    events: list[NewEvent] = field(default_factory=list)
    announce: Callable[[Any], Sequence[NewEvent]] | None = None


class SessionJournal(Journal):
    """Adds a session's events to its journal.

    An event is stored before any reader sees it, so its number outlasts a crash. A reader keeps
    only a position and catches up from the store, so a slow one costs no memory and stalls nobody.
    A write to a session that was purged is dropped, and one that cannot be made leaves a warning
    for the next cell.
    """

    def __init__(
        self, db: Database, tasks: Tasks, session_id: str, on_events: Callable[[str], None]
    ) -> None:
        super().__init__(db, tasks, f"session {session_id}")
        self._on_events = on_events
        self._session_id = session_id
        self._pending: list[NewEvent] = []
        self._delay_s = 0.0
        self._published = 0
        self._waiting: set[asyncio.Future[tuple[int, list[Event]]]] = set()

    @property
    def behind(self) -> bool:
        return bool(self._pending) or super().behind

    def append(self, execution_id: str | None, message: Message) -> bool:
        """Adds an event. Returns False if the message's text was only added to the one before."""
        if self._pending and _continues(self._pending[-1], execution_id, message):
            self._pending[-1][1].content["text"] += message.content["text"]
            return False
        self._pending += ((execution_id, piece) for piece in _pieces(message))
        self._schedule(_START_BATCH_S if message.type in ("status", "execute_input") else BATCH_S)
        return True

    def record(
        self,
        change: Callable[[Connection], T],
        announce: Callable[[T], Sequence[NewEvent]] | None = None,
        *,
        instead: Callable[[Connection], T] | None = None,
    ) -> asyncio.Future[T | None]:
        """Stores the events so far, `change` and the events from `announce` in one transaction."""
        pending, self._pending = self._pending, []
        return self._enqueue(_WriteWithEvents(change, instead, events=pending, announce=announce))

    async def commit(
        self,
        change: Callable[[Connection], T],
        announce: Callable[[T], Sequence[NewEvent]] | None = None,
    ) -> T:
        result: T = await self._commit(_WriteWithEvents(change, announce=announce))
        return result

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

    async def _store_backlog(self) -> None:
        if self._pending:
            self.record(self._require_session)
        await super()._store_backlog()

    def _submit(self, write: Write) -> asyncio.Future[Any]:
        assert isinstance(write, _WriteWithEvents)
        stored: list[Event] = []

        def transaction(db: Connection) -> Any:
            result = write.change(db)
            more = write.announce(result) if write.announce else ()
            stored[:] = events.append(db, self._session_id, [*write.events, *more])
            return result

        attempt = self._db.submit(transaction)
        attempt.add_done_callback(lambda _: None if attempt.exception() else self._publish(stored))
        return attempt

    async def _is_obsolete(self, error: Exception) -> bool:
        missing = isinstance(error, NotFound)
        return missing and not await self._db.read(sessions.find, self._session_id)

    def _substitutes(self, failed: Write) -> list[Write]:
        """The events and the change are tried apart, so that neither is lost for the other."""
        assert isinstance(failed, _WriteWithEvents)
        substitutes = super()._substitutes(replace(failed, events=[]))
        if failed.events and failed.faults == 0:
            alone = _WriteWithEvents(self._require_session, faults=1, events=failed.events)
            return [alone, *substitutes]
        if substitutes or failed.change == self._warn_of_failure:
            return substitutes
        return [_WriteWithEvents(self._warn_of_failure, stored=failed.stored, faults=2)]

    def _require_session(self, db: Connection) -> None:
        """Raises `NotFound` if the session was purged, which drops the events of the write."""
        sessions.get(db, self._session_id)

    def _warn_of_failure(self, db: Connection) -> None:
        file_groups.notify(db, self._session_id, [_WRITE_FAILED])

    def _publish(self, stored: list[Event]) -> None:
        """Wakes the readers. Those who are waiting get the batch, which saves them a query."""
        if stored:
            self._published += 1
            for reader in self._waiting:
                if not reader.done():
                    reader.set_result((self._published, stored))
            self._on_events(self._session_id)

    def _schedule(self, delay_s: float) -> None:
        """A scheduled flush stays, unless it is only a start's and other events would wait."""
        due = asyncio.get_running_loop().time() + delay_s
        if self._timer and self._delay_s == _START_BATCH_S and self._timer.when() > due:
            self._timer.cancel()
            self._timer = None
        if not self._timer:
            self._delay_s = delay_s
        super()._schedule(delay_s)


def page(db: Connection, session_id: str, after: int) -> tuple[list[Event], bool]:
    """Returns some stored events, and whether the session has ended."""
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
