"""The transactions that move an execution from one state to the next."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts import abuse
from kernelgate.accounts.budgets import END_REASONS, require_open
from kernelgate.errors import Refusal
from kernelgate.executions import responses
from kernelgate.executions.artifacts import Artifacts
from kernelgate.feedback.render import render
from kernelgate.schemas.executions import CellError, Execution, Outcome, StateChange, Status
from kernelgate.settings import Settings
from kernelgate.store import (
    audit,
    budgets,
    executions,
    sessions,
    versions,
)
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.sessions import SessionRecord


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
    state_change: StateChange | None = None
    """What it was told as it began."""
    kernel_died: bool = False
    """If so, it reports what the session has fallen back to instead."""
    artifacts: Artifacts = field(default_factory=Artifacts)
    refusal: Refusal | None = None


def begin(db: Connection, execution: ExecutionRecord, snippet: str | None) -> Begun:
    """Commits before the kernel hears of the cell, so that a crash can never run it twice."""
    session, _ = require_open(db, execution.session_id)
    budget = budgets.charge(db, session.budget_id, cells=int(execution.counted))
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
    change = session.state_change if ending.kernel_died else ending.state_change
    outcome = responses.with_state(outcome, change)
    if reason := budget.spent():
        outcome.warnings = [*outcome.warnings, f"The session ends: {END_REASONS[reason]}."]
    if outcome.error and ending.version:
        outcome.error = _in_context(db, outcome.error, execution, ending.version)
    view = responses.execution(execution, ending.status, ending.version, outcome)
    outcome.feedback = view.feedback = render(view, settings.feedback_chars)
    values: dict[str, object] = {"status": ending.status, "outcome": outcome.model_dump_json()}
    if ending.refusal:
        # The client may send it again, and then it should run.
        values |= {"idempotency_key": None, "undelivered": False, "refusal": ending.refusal.dump()}
    executions.change(db, execution.id, **values)
    ending.artifacts.keep(db, session.id, execution.id)
    if ending.version:
        versions.change(
            db, session.id, ending.version, manifest=session.manifest, uploads=session.uploads
        )
        sessions.change(db, session.id, version=ending.version, active_at=time.time())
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
