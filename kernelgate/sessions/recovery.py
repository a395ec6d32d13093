"""Settles what a killed server left unfinished. No cell is run again."""

from sqlalchemy import Connection

from kernelgate.errors import Unavailable
from kernelgate.executions import attempts, responses
from kernelgate.executions.closing import closing_messages
from kernelgate.executions.output import Output
from kernelgate.executions.responses import TryOutcome
from kernelgate.executions.state import NOT_RUN, ExecutionState
from kernelgate.executions.transactions import Ending, finish
from kernelgate.schemas.executions import CellError, Outcome
from kernelgate.schemas.messages import Message
from kernelgate.sessions.transactions import fall_back
from kernelgate.settings import Settings
from kernelgate.store import (
    checkpoints,
    events,
    executions,
    file_groups,
    orders,
    sessions,
    tool_calls,
    versions,
)
from kernelgate.store.executions import ExecutionRecord

STOPPED = "the server stopped"
_LOST = CellError(
    name="Lost",
    message="The server stopped during this cell. It may have run in part or in full, and it was "
    "not run again.",
)
_NOT_RUN = CellError(
    name=NOT_RUN, message="The cell did not run: the server stopped before its turn."
)


def recover(db: Connection, settings: Settings) -> None:
    """Ends every unfinished execution as lost, and gives up on pending checkpoints."""
    for execution in executions.unfinished(db):
        abandon(db, execution, settings)
    versions.give_up_pending(db, None, STOPPED)


def abandon(
    db: Connection, execution: ExecutionRecord, settings: Settings, request: Message | None = None
) -> None:
    """Ends an execution as lost.

    With its `request`, a client that is still connected gets the answers that it waits for.
    """
    if execution.status == "queued":
        refusal = Unavailable("the server stopped before the cell's turn")
        ending = Ending("lost", None, Outcome(error=_NOT_RUN), refusal=refusal)
    else:
        outcome = stored_output(db, execution.id).summary(_LOST)
        if execution.tools:
            outcome.tool_calls_made = len(tool_calls.of_execution(db, execution.id).calls)
        session = sessions.get(db, execution.session_id)
        checkpoint = checkpoints.get(db, session.checkpoint_id)
        saved = checkpoint is not None and checkpoint.version == execution.version
        # The store still has the state from before a try, and from before an atomic cell unless
        # that had already ended `ok` and been saved.
        if execution.kind == "try":
            found = attempts.stored(db, execution)
            kept = next((i for i, a in enumerate(found) if a.version == session.version), None)
            outcome = TryOutcome(error=_LOST, kept=kept)
        elif execution.kind == "atomic" and not saved:
            outcome.undone = True
        elif execution.kind in ("cell", "atomic"):
            fall_back(db, session.id, STOPPED)
        ending = Ending("lost", execution.version, outcome, kernel_died=execution.kind != "try")
    orders.remove(db, execution.id)
    before = sessions.get(db, execution.session_id)
    view, _ = finish(db, execution, ending, 0, settings)
    if view.undone:
        after = file_groups.files_of(db, sessions.get(db, before.id))
        file_groups.pass_on(db, before, after, undo=True)
    unanswered = request and execution.kind != "try"
    messages = (
        closing_messages(ExecutionState(request, 0, 0), view) if request and unanswered else []
    )
    messages.append(responses.done(view))
    events.append(db, execution.session_id, [(execution.id, message) for message in messages])


def stored_output(db: Connection, execution_id: str) -> Output:
    """Rebuilds an execution's output from its stored events."""
    output = Output()
    for message in events.outputs(db, execution_id):
        output.add(message)
    return output
