"""The transaction that makes a fork."""

from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.schemas.sessions import Caller, ForkRequest
from kernelgate.sessions import ledger, views
from kernelgate.sessions.admission import open_new
from kernelgate.settings import Settings
from kernelgate.store import budgets, checkpoints, documents, forks, sessions, versions
from kernelgate.store.budgets import BudgetRecord
from kernelgate.store.sessions import SessionRecord


def create(
    db: Connection, source_id: str, request: ForkRequest, settings: Settings
) -> tuple[SessionRecord, BudgetRecord]:
    """Without a version, the fork is ready to wake as the source would. With one, it holds that
    version's history and has yet to travel there.
    """
    source = sessions.get(db, source_id)
    budget = budgets.get(db, source.budget_id)
    policy = quotas.admit(db, source.key_id, settings)
    limits = settings.limits.under(policy.limits).resolve(None, "", source.limits)
    # An ended session's fork is how its conversation goes on.
    conversation_id = source.conversation_id if source.end_reason else None
    if request.budget is not None:
        owner = Caller(key_id=source.key_id, user=source.user or None)
        caps = settings.budget.under(policy.budget).resolve(request.budget, "budget.", budget.caps)
        budget = budgets.start(db, owner, conversation_id, caps)
    elif reason := budget.spent():
        raise views.ended(source.id, reason, "Give the fork a `budget`")
    fork = open_new(db, budget, conversation_id, source.language, limits, policy)
    sessions.count_output(db, fork.id, source.output_bytes)

    head = source.version if request.version is None else request.version
    line = versions.lineage(db, source.id, head, "parent")
    renamed = forks.copy_history(db, source, fork.id, line)
    documents.copy(db, source.id, fork.id)
    sessions.change(
        db,
        fork.id,
        forked_from=source.id,
        version=head,
        last_version=head,
        manifest=source.manifest,
        uploads=source.uploads,
    )
    if request.version is None:
        checkpoint = checkpoints.get(db, renamed.get(source.checkpoint_id or ""))
        sessions.change(
            db,
            fork.id,
            state_version=source.state_version,
            checkpoint_id=checkpoint and checkpoint.id,
            state_change=source.state_change and source.state_change.model_dump(),
        )
        if source.state_version != (checkpoint.version if checkpoint else 0):
            ledger.fall_back(db, fork.id, "its source's state was not saved")
    return sessions.get(db, fork.id), budget
