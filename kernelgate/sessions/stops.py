"""A session that a person or the operator has stopped stays stopped for a model."""

from sqlalchemy import Connection

from kernelgate.accounts.budgets import ended
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import STOPPED, EndReason
from kernelgate.store import records, sessions
from kernelgate.store.sessions import SessionRecord

_KIND = "stopped"


def note_late_stop(db: Connection, session: SessionRecord, reason: EndReason) -> None:
    """A session keeps its first `end_reason`, and its budget may have ended it just before."""
    if session.end_reason and session.end_reason not in STOPPED:
        stop = Record(
            kind=_KIND, name=session.id, value=reason, key_id=session.key_id, session_id=session.id
        )
        records.put(db, stop, replace=False)


def stopped_by(db: Connection, session_id: str) -> EndReason | None:
    session = sessions.get(db, session_id)
    late = records.get(db, _KIND, session_id)
    known = (session.end_reason, late and late.value)
    if "operator" in known or session.end_requested:
        return "operator"
    return "deleted" if "deleted" in known else None


def refuse_if_stopped(db: Connection, session_id: str) -> None:
    if reason := stopped_by(db, session_id):
        raise ended(session_id, reason)
