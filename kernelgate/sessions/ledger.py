"""The transactions that move a cell and a session from one state to the next."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts import abuse
from kernelgate.executions.artifacts import Artifacts
from kernelgate.executions.output import Output
from kernelgate.feedback.render import render
from kernelgate.schemas.executions import CellError, Execution, Outcome, StateChange, Status
from kernelgate.schemas.messages import Message
from kernelgate.schemas.sessions import EndReason
from kernelgate.sessions import views
from kernelgate.settings import Settings
from kernelgate.store import (
    audit,
    budgets,
    checkpoints,
    executions,
    orders,
    sessions,
    versions,
)
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.sessions import SessionRecord

Announcement = tuple[str | None, Message]
"""An event that is not numbered yet, with its execution's id."""

RESTARTED = "it was restarted"
_MAX_MISSING = 100


class Begun(NamedTuple):
    session: SessionRecord
    """As it was before the cell."""
    budget: BudgetRecord
    version: int | None


@dataclass
class Ending:
    status: Status
    version: int | None
    outcome: Outcome
    ran: bool = True
    artifacts: Artifacts = field(default_factory=Artifacts)
    refusal: dict[str, Any] | None = None


def open_session(db: Connection, session_id: str) -> tuple[SessionRecord, BudgetRecord]:
    """Refuses a session that has ended, or that is about to."""
    session = sessions.get(db, session_id)
    budget = budgets.get(db, session.budget_id)
    if reason := session.end_reason or budget.spent():
        raise views.ended(session.id, reason)
    return session, budget


def begin(db: Connection, execution: ExecutionRecord, snippet: str | None, cpu_s: float) -> Begun:
    """Commits before the kernel hears of the cell, so that a crash can never run it twice."""
    session, _ = open_session(db, execution.session_id)
    budget = budgets.charge(db, session.budget_id, cells=int(execution.counted), cpu_s=cpu_s)
    if execution.hidden:
        executions.change(db, execution.id, status="running")
        return Begun(session, budget, None)
    version = session.last_version + 1
    versions.add(
        db,
        session_id=session.id,
        version=version,
        parent=session.version,
        base=session.state_version,
        snippet=snippet,
        execution_id=execution.id,
        manifest=session.manifest,
        uploads=session.uploads,
        created_at=time.time(),
    )
    executions.change(db, execution.id, status="running", version=version)
    told = {"state_change": None, "late_output": None}
    sessions.change(db, session.id, last_version=version, state_version=version, **told)
    return Begun(session, budget, version)


def finish(
    db: Connection, execution: ExecutionRecord, ending: Ending, cpu_s: float, settings: Settings
) -> tuple[Execution, BudgetRecord]:
    session = sessions.get(db, execution.session_id)
    budget = budgets.charge(db, session.budget_id, cpu_s=cpu_s)
    if execution.hourly_budget_id:
        budgets.draw_on(db, execution.hourly_budget_id, cpu_s=ending.outcome.cpu_ms / 1000)
    outcome = ending.outcome.model_copy(update={"iterations_left": budget.iterations_left})
    if reason := budget.spent():
        outcome.warnings = [*outcome.warnings, f"The session ends: {views.END_REASONS[reason]}."]
    if outcome.error and ending.version:
        outcome.error = _in_context(db, outcome.error, execution, ending.version)
    view = views.execution(execution, ending.status, ending.version, outcome)
    outcome.feedback = view.feedback = render(view, settings.feedback_chars)
    values: dict[str, object] = {
        "status": ending.status,
        "outcome": outcome.model_dump_json(),
    }
    if not ending.ran:
        # The client may send it again, and then it should run.
        values |= {"idempotency_key": None, "undelivered": False, "refusal": ending.refusal}
    executions.change(db, execution.id, **values)
    ending.artifacts.keep(db, session.id, execution.id)
    if ending.version:
        versions.set_files(db, session.id, ending.version, session.manifest, session.uploads)
        sessions.change(db, session.id, version=ending.version, active_at=time.time())
    if session.worker_id:
        orders.remove(db, execution.id)
    _audit(db, session, execution, view)
    abuse.note_ending(db, settings.abuse, session.key_id, view.status)
    return view, budget


def _audit(
    db: Connection, session: SessionRecord, execution: ExecutionRecord, view: Execution
) -> None:
    audit.add(
        db,
        session.key_id,
        "hidden" if execution.hidden else "cell",
        view.status,
        user=session.user,
        session=session.id,
        execution=execution.id,
        version=view.version,
        language=session.language,
        code_sha256=audit.digest(execution.code),
        duration_ms=view.duration_ms,
        cpu_ms=view.cpu_ms,
    )


def _in_context(
    db: Connection, error: CellError, execution: ExecutionRecord, version: int
) -> CellError:
    """With the text of its line, and how often it has come in a row."""
    lines = execution.code.split("\n")
    source = (
        lines[error.line - 1].strip()[:200] if error.line and error.line <= len(lines) else None
    )
    repeats = 1
    if version > 1 and (before := versions.outcome_before(db, execution.session_id, version)):
        last = Outcome.model_validate_json(before).error
        if last and (last.name, last.message) == (error.name, error.message):
            repeats += last.repeats
    return error.model_copy(update={"source": source, "repeats": repeats})


def not_run(status: Status, why: str) -> Ending:
    error = CellError(name="NotRun", message=f"The cell did not run: {why}.")
    return Ending(status, None, Outcome(error=error), ran=False)


def done(execution: Execution) -> Announcement:
    content = execution.model_dump(mode="json")
    return execution.id, Message.make("service", "execution_done", content)


def keep_late_output(db: Connection, session_id: str, printed: Mapping[str, str]) -> None:
    """Adds to what the next cell's reply will begin with."""
    late = Output()
    for texts in (sessions.get(db, session_id).late_output or {}, printed):
        late.add_streams(texts)
    sessions.change(db, session_id, late_output=late.take_streams())


def fall_back(db: Connection, session_id: str, cause: str, *, usable: bool = True) -> StateChange:
    """Record that the kernel's state is now its last checkpoint's, or else nothing."""
    session = sessions.get(db, session_id)
    checkpoint = checkpoints.get(db, session.checkpoint_id) if usable else None
    version = checkpoint.version if checkpoint else 0
    head = session.state_version
    missing = set(versions.lineage(db, session_id, head, "base", after=version, limit=_MAX_MISSING))
    if session.state_change:
        missing.update(session.state_change.missing_versions)
    change = StateChange(
        cause=cause,
        restored_from=version or None,
        missing_versions=sorted(missing)[-_MAX_MISSING:],
    )
    sessions.change(
        db,
        session_id,
        state_version=version,
        checkpoint_id=checkpoint.id if checkpoint else None,
        state_change=change.model_dump(),
    )
    return change


def with_state(outcome: Outcome, change: StateChange | None) -> Outcome:
    if change is None:
        return outcome
    state = "restored" if change.restored_from else "lost"
    return outcome.model_copy(update={"kernel_state": state, "state_change": change})


def end(db: Connection, session_id: str, forced: EndReason | None) -> EndReason | None:
    """Gives the reason if this call ended it. A budget may have been renewed in the meantime."""
    session = sessions.get(db, session_id)
    reason = forced or budgets.get(db, session.budget_id).spent()
    if forced and session.end_requested == "end":
        sessions.change(db, session_id, end_requested=None)
    if session.end_reason or reason is None:
        return None
    sessions.change(db, session_id, end_reason=reason, ended_at=time.time())
    audit.add(db, session.key_id, "session", "ended", session=session_id, reason=reason)
    return reason


def session_ended(reason: EndReason) -> Announcement:
    content = {"reason": reason, "message": views.END_REASONS[reason]}
    return None, Message.make("service", "session_ended", content)
