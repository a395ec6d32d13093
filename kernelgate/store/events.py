"""Event rows: each session's numbered stream."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Select, bindparam, func, insert, select

from kernelgate.schemas.messages import Event, Message
from kernelgate.store import sizes
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import events

_PAGE_EVENTS = 500
_PAGE_BYTES = 1 << 20

_INSERT = Prepared(insert(events))
_LAST = Prepared(select(func.max(events.c.seq)).where(events.c.session_id == bindparam("session")))
_COLUMNS = select(events.c.seq, events.c.execution_id, events.c.message).order_by(events.c.seq)


def last_seq(db: Connection, session_id: str) -> int:
    return _LAST.scalar(db, {"session": session_id}) or 0


def append(
    db: Connection, session_id: str, messages: Sequence[tuple[str | None, Message]]
) -> list[Event]:
    """Numbers and stores messages, each of which comes with the id of its execution."""
    if not messages:
        return []
    added = [
        Event.model_construct(seq=seq, execution_id=execution_id, message=message)
        for seq, (execution_id, message) in enumerate(messages, last_seq(db, session_id) + 1)
    ]
    rows: list[dict[str, Any]] = [
        {
            "session_id": session_id,
            "seq": event.seq,
            "execution_id": event.execution_id,
            "channel": event.message.channel,
            "message": event.message.model_dump_json().encode(),
        }
        for event in added
    ]
    _INSERT.run_each(db, rows)
    sizes.count(db, session_id, sum(sizes.of_row(row["message"]) for row in rows))
    return added


def of_session(db: Connection, session_id: str, after: int) -> list[Event]:
    """Returns one page of the session's events, bounded in number and in bytes."""
    return _page(db, _COLUMNS.where(events.c.session_id == session_id, events.c.seq > after))


def of_execution(db: Connection, execution_id: str, after: int) -> list[Event]:
    """Returns one page of the execution's iopub messages."""
    mine = events.c.execution_id == execution_id, events.c.channel == "iopub"
    return _page(db, _COLUMNS.where(*mine, events.c.seq > after))


def outputs(db: Connection, execution_id: str) -> Iterator[Message]:
    after = 0
    while page := of_execution(db, execution_id, after):
        yield from (event.message for event in page)
        after = page[-1].seq


def _page(db: Connection, query: Select[*tuple[Any, ...]]) -> list[Event]:
    page = []
    size = 0
    with db.execute(query.limit(_PAGE_EVENTS)) as rows:
        for seq, execution_id, raw in rows:
            message = Message.model_validate_json(raw)
            page.append(Event(seq=seq, execution_id=execution_id, message=message))
            size += len(raw)
            if size >= _PAGE_BYTES:
                break
    return page
