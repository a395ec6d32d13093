"""Budget rows. A conversation keeps one row for ever, so it cannot get a new one by accident."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, or_, select, update

from kernelgate.errors import NotFound
from kernelgate.schemas.limits import Budget
from kernelgate.schemas.sessions import Caller, EndReason
from kernelgate.store import usage
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import budgets


@dataclass(frozen=True)
class BudgetRecord:
    """The caps of a conversation or of a lone session, and how much of them is used."""

    id: str
    key_id: str
    user: str
    conversation_id: str | None
    iterations: int
    cpu_s: float
    idle_s: float
    lifetime_s: float
    iterations_used: int
    cpu_s_used: float
    started_at: float
    stopped: EndReason | None = None
    """Why the conversation is stopped for models, or None. Renewing the budget clears it."""

    @property
    def caps(self) -> Budget:
        return Budget.model_validate({name: getattr(self, name) for name in Budget.model_fields})

    @property
    def iterations_left(self) -> int:
        return max(self.iterations - self.iterations_used, 0)

    @property
    def cpu_s_left(self) -> float:
        return max(self.cpu_s - self.cpu_s_used, 0)

    @property
    def expires_at(self) -> float:
        return self.started_at + self.lifetime_s

    def spent(self) -> EndReason | None:
        """Returns which cap has been reached, or None."""
        if self.cpu_s_left == 0:
            return "cpu"
        if time.time() >= self.expires_at:
            return "lifetime"
        return "iterations" if self.iterations_left == 0 else None


def is_spent() -> ColumnElement[bool]:
    """Returns the SQL condition that corresponds to `BudgetRecord.spent`."""
    return or_(
        budgets.c.cpu_s_used >= budgets.c.cpu_s,
        budgets.c.started_at + budgets.c.lifetime_s <= time.time(),
        budgets.c.iterations_used >= budgets.c.iterations,
    )


_GET = Prepared(select(budgets).where(budgets.c.id == bindparam("budget")))
_OF_CONVERSATION = Prepared(
    select(budgets).where(
        budgets.c.key_id == bindparam("key"),
        budgets.c.user == bindparam("person"),
        budgets.c.conversation_id == bindparam("conversation"),
    )
)
_CHARGE = Prepared(
    update(budgets)
    .where(budgets.c.id == bindparam("budget"))
    .values(
        iterations_used=budgets.c.iterations_used + bindparam("cells"),
        cpu_s_used=budgets.c.cpu_s_used + bindparam("seconds"),
    )
    .returning(budgets)
)


def get(db: Connection, budget_id: str) -> BudgetRecord:
    return _found(_GET.first(db, {"budget": budget_id}))


def of_conversation(db: Connection, caller: Caller, conversation_id: str) -> BudgetRecord | None:
    named = {"key": caller.key_id, "person": caller.user or "", "conversation": conversation_id}
    row = _OF_CONVERSATION.first(db, named)
    return BudgetRecord(*row) if row else None


def start(
    db: Connection, caller: Caller, conversation_id: str | None, caps: Budget
) -> BudgetRecord:
    """Creates an unused budget, or renews the conversation's for all sessions that share it."""
    existing = of_conversation(db, caller, conversation_id) if conversation_id else None
    budget = BudgetRecord(
        id=existing.id if existing else uuid.uuid4().hex,
        key_id=caller.key_id,
        user=caller.user or "",
        conversation_id=conversation_id,
        **caps.model_dump(),
        iterations_used=0,
        cpu_s_used=0,
        started_at=time.time(),
    )
    statement = update(budgets).where(budgets.c.id == budget.id) if existing else insert(budgets)
    db.execute(statement, asdict(budget))
    return budget


def undo_renewal(db: Connection, before: BudgetRecord) -> None:
    """Puts back a budget as it was before `start` renewed it, but keeps a stop made since."""
    renewed = budgets.c.id == before.id, budgets.c.started_at != before.started_at
    stopped = func.coalesce(budgets.c.stopped, before.stopped)
    db.execute(update(budgets).where(*renewed).values(asdict(before) | {"stopped": stopped}))


def set_stopped(db: Connection, budget_id: str, reason: EndReason | None) -> None:
    db.execute(update(budgets).where(budgets.c.id == budget_id), {"stopped": reason})


def set_caps(db: Connection, budget_id: str, caps: Budget) -> None:
    db.execute(update(budgets).where(budgets.c.id == budget_id), caps.model_dump())


def charge(db: Connection, budget_id: str, *, cells: int = 0, cpu_s: float = 0) -> BudgetRecord:
    """Adds to what the budget has used, and adds the CPU time to the key's daily total too."""
    budget = draw_on(db, budget_id, cells=cells, cpu_s=cpu_s)
    usage.charge(db, budget.key_id, cpu_s)
    return budget


def draw_on(db: Connection, budget_id: str, *, cells: int = 0, cpu_s: float = 0) -> BudgetRecord:
    """Adds to what the budget has used, without charging the key's daily total."""
    if not cells and not cpu_s:
        return get(db, budget_id)
    values = {"budget": budget_id, "cells": cells, "seconds": cpu_s}
    return _found(_CHARGE.first(db, values))


def _found(row: Sequence[Any] | None) -> BudgetRecord:
    if row is None:
        raise NotFound("the session was purged")
    return BudgetRecord(*row)
