"""Finds or makes the session that a cell belongs to, and records the cell as queued.

It is all one transaction, so two first calls of a conversation make one session, and two calls
with one idempotency key make one execution.
"""

import time
import uuid
from typing import Any, NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.accounts.budgets import charge_hourly, ended
from kernelgate.errors import Conflict, InvalidField, TooLarge, TooManyRequests
from kernelgate.kernels.languages import Languages
from kernelgate.schemas.executions import MAX_CODE_BYTES, ExecuteRequest
from kernelgate.schemas.limits import Limits, LimitsRequest
from kernelgate.schemas.policies import Policy
from kernelgate.schemas.sessions import Caller, UndoMode
from kernelgate.schemas.tools import Toolset
from kernelgate.sessions import stops
from kernelgate.sessions.files import sharing
from kernelgate.sessions.passed_env import SealedEnv
from kernelgate.settings import Settings
from kernelgate.store import audit, budgets, executions, sessions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.executions import ExecutionRecord
from kernelgate.store.sessions import SessionRecord

MAX_QUEUED = 256


class Admitted(NamedTuple):
    session: SessionRecord
    budget: BudgetRecord
    execution: ExecutionRecord
    repeated: bool


class Order(NamedTuple):
    caller: Caller
    request: ExecuteRequest
    hidden: bool = False
    runs_code: bool = True
    """False of a request that only asks, as for completions."""
    resendable: bool = False
    counted: bool = True
    """False of what is ours and not the client's code, such as the edit of a file."""
    is_try: bool = False
    """Its code is then a `TryRequest` as JSON."""
    command: dict[str, Any] | None = None
    """As in its record, if its code is a shell command."""
    env: SealedEnv | None = None


def check_code_size(code: str, field: str = "code") -> None:
    size = len(code.encode(errors="replace"))
    if size > MAX_CODE_BYTES:
        raise TooLarge(f"{field}: {size} bytes is over the limit of {MAX_CODE_BYTES}", field=field)


def admit(db: Connection, order: Order, settings: Settings, languages: Languages) -> Admitted:
    caller, request = order.caller, order.request
    language = languages.with_kernel(request.language).name
    budget, session = _named(db, caller, request, language)
    standalone = not (request.session_id or request.conversation_id)

    first = None
    if request.idempotency_key and (session or standalone):
        first = executions.repeated(
            db, caller, session.id if session else None, request.idempotency_key
        )
    elif order.resendable and session:
        first = executions.undelivered(db, session.id, request.code, order.command)
    if first:
        _require_same_kind(first, order)
        session = sessions.get(db, first.session_id)
        return Admitted(session, budgets.get(db, session.budget_id), first, True)

    if budget:
        stops.refuse_stopped_model(caller, budget, session.id if session else None)
    policy = quotas.admit(db, caller.key_id, settings, session.id if session else None)
    allowed = settings.limits.under(policy.limits)
    if budget is None:
        caps = settings.budget.under(policy.budget).resolve(None, "")
        budget = budgets.start(db, caller, request.conversation_id, caps)
    renewed = session and session.ended_at and session.ended_at <= budget.started_at
    if session is None or (renewed and not request.session_id):
        if reason := budget.spent():
            raise ended(None, reason)
        limits = allowed.resolve(None, "")
        session = open_new(
            db,
            budget,
            request.conversation_id,
            language,
            limits,
            policy,
            usual_undo(caller, settings),
        )
    if reason := session.end_reason or budget.spent():
        raise ended(session.id, reason)
    if executions.queued(db, session.id) >= MAX_QUEUED:
        raise TooManyRequests(f"{MAX_QUEUED} cells are already queued in this session")
    quotas.admit_cell(db, caller.key_id, policy, session.id)
    if session.files_apart:
        sharing.unite_if_apart(db, session)
        session = sessions.get(db, session.id)

    asked = LimitsRequest(timeout_s=request.timeout_s)
    execution = ExecutionRecord(
        id=str(uuid.uuid4()),
        session_id=session.id,
        key_id=caller.key_id,
        idempotency_key=request.idempotency_key,
        standalone=standalone,
        hidden=order.hidden,
        counted=(order.counted and not order.hidden)
        or order.is_try
        or (order.runs_code and policy.budget.iterations is not None),
        undelivered=order.resendable,
        hourly_budget_id=charge_hourly(db, caller, settings) if standalone else None,
        code=request.code,
        timeout_s=allowed.resolve(asked, "", session.limits).timeout_s,
        status="queued",
        version=None,
        outcome=None,
        pieces=[],
        created_at=time.time(),
        kind="try" if order.is_try else "atomic" if request.atomic and not order.hidden else "cell",
        command=order.command,
        env=order.env.token if order.env else None,
        tools=_toolset(request, settings),
    )
    executions.add(db, execution)
    if order.env:
        order.env.redact_in(db, session)
        session = sessions.get(db, session.id)
    return Admitted(session, budget, execution, False)


def _require_same_kind(first: ExecutionRecord, order: Order) -> None:
    """Refuses an idempotency key that a cell, a command or a try takes over from another kind."""

    def kind(is_try: bool, command: object) -> str:
        return "try" if is_try else "cell" if command is None else "command"

    used_for = kind(first.kind == "try", first.command)
    if used_for != kind(order.is_try, order.command):
        raise Conflict(f"that idempotency_key was used for a {used_for}")


def _toolset(request: ExecuteRequest, settings: Settings) -> dict[str, Any] | None:
    most_s = settings.tools.total_wait_s
    if request.tool_timeout_s and request.tool_timeout_s > most_s:
        raise InvalidField("tool_timeout_s", f"may be at most {most_s:g}")
    if not request.tools:
        return None
    timeout_s = request.tool_timeout_s or settings.tools.timeout_s
    return Toolset(tools=request.tools, timeout_s=timeout_s).model_dump(mode="json")


def usual_undo(caller: Caller, settings: Settings) -> UndoMode:
    modes = settings.checkpoints
    if caller.is_model or caller.in_notebook:
        return modes.model_and_notebook_undo
    return modes.undo or "every_cell"


def open_new(
    db: Connection,
    budget: BudgetRecord,
    conversation_id: str | None,
    language: str,
    limits: Limits,
    policy: Policy,
    undo: UndoMode,
    share_files_with: str | None = None,
) -> SessionRecord:
    quotas.admit_session(db, budget.key_id, policy)
    session = sessions.create(
        db, budget, conversation_id, language, limits, policy.jail_profile, undo
    )
    details = {"session": session.id, "user": session.user, "language": language}
    audit.add(db, session.key_id, "session", "created", **details)
    if share_files_with:
        sharing.join(db, session.id, share_files_with)
    elif conversation_id:
        sharing.join_conversation(db, session)
    return sessions.get(db, session.id)


def _named(
    db: Connection, caller: Caller, request: ExecuteRequest, language: str
) -> tuple[BudgetRecord | None, SessionRecord | None]:
    if request.session_id:
        session = sessions.get(db, request.session_id, caller)
        if request.language and language != session.language:
            raise InvalidField("language", f"this session runs {session.language}")
        return budgets.get(db, session.budget_id), session
    if request.conversation_id and (
        budget := budgets.of_conversation(db, caller, request.conversation_id)
    ):
        return budget, sessions.of_conversation(db, budget, language)
    return None, None
