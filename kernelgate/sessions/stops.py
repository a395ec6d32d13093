"""What a person or the operator has stopped stays stopped for a model.

A stop is kept twice. The stopped session can never be forked by a model. Its conversation refuses
a model in every language, even after the session is erased, until someone gives it a new session.
"""

from sqlalchemy import Connection

from kernelgate.accounts.budgets import ended
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import STOPPED, Caller, EndReason
from kernelgate.store import budgets, records, sessions, tables
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.sessions import SessionRecord

_KIND = "stopped"


def is_current(db: Connection, session: SessionRecord) -> bool:
    """Returns whether this is the session that its conversation uses for its language."""
    current = sessions.of_conversation(db, budgets.get(db, session.budget_id), session.language)
    return current is not None and current.id == session.id


def stop_conversation(db: Connection, session_id: str, reason: EndReason, *, purge: bool) -> None:
    """Stops the conversation of a session that is being ended, if that session is current."""
    session = sessions.get(db, session_id)
    if not is_current(db, session):
        return
    budgets.set_stopped(db, session.budget_id, reason)
    if purge:
        # Otherwise the conversation would fall back to a session that it had left.
        column = tables.sessions.c
        left = column.language == session.language, column.id != session.id
        for earlier in sessions.in_conversation(db, session.budget_id, *left):
            if not earlier.end_reason:
                sessions.change(db, earlier.id, conversation_id=None)


def note_late_stop(db: Connection, session: SessionRecord, reason: EndReason) -> None:
    """Records a stop of a session that its budget had already ended, and keeps that reason."""
    if session.end_reason and session.end_reason not in STOPPED:
        stop = Record(
            kind=_KIND, name=session.id, value=reason, key_id=session.key_id, session_id=session.id
        )
        records.put(db, stop, replace=False)


def stopped_by(db: Connection, session_id: str) -> EndReason | None:
    """Returns the reason if a person or the operator has stopped this very session."""
    session = sessions.get(db, session_id)
    late = records.get(db, _KIND, session_id)
    known = (session.end_reason, late and late.value)
    if "operator" in known or session.end_requested:
        return "operator"
    return "deleted" if "deleted" in known else None


def refuse_if_stopped(db: Connection, session_id: str) -> None:
    """Refuses a model the fork of a session that is stopped, or whose conversation is."""
    budget = budgets.get(db, sessions.get(db, session_id).budget_id)
    if reason := stopped_by(db, session_id) or budget.stopped:
        raise ended(session_id, reason)


def refuse_stopped_model(caller: Caller, budget: BudgetRecord, session_id: str | None) -> None:
    if caller.is_model and budget.stopped:
        raise ended(session_id, budget.stopped, "The stop covers the whole conversation")


def fork_continues(db: Connection, session_id: str, *, in_notebook: bool) -> bool:
    """Returns whether a fork takes this session's place in its conversation by default.

    Only an ended session that is still current is replaced. A stop is lifted only by forking the
    stopped session itself, and never from the notebook, which has a button of its own for that.
    """
    session = sessions.get(db, session_id)
    if not (session.end_reason and is_current(db, session)):
        return False
    if stopped_by(db, session_id):
        return not in_notebook
    return budgets.get(db, session.budget_id).stopped is None
