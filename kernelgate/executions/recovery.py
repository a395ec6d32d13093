"""Settles what a killed server left unfinished. No cell is run again."""

from sqlalchemy import Connection

from kernelgate.executions.closing import last_words
from kernelgate.executions.output import Output
from kernelgate.executions.runner import Cell
from kernelgate.schemas.executions import CellError
from kernelgate.schemas.messages import Message
from kernelgate.sessions import ledger
from kernelgate.settings import Settings
from kernelgate.store import events, executions
from kernelgate.store.executions import ExecutionRecord

_LOST = CellError(
    name="Lost",
    message="The server stopped during this cell. It may have run in part or in full, and it was "
    "not run again.",
)


def recover(db: Connection, settings: Settings) -> None:
    for execution in executions.unfinished(db):
        abandon(db, execution, settings)


def abandon(
    db: Connection, execution: ExecutionRecord, settings: Settings, request: Message | None = None
) -> None:
    """With its `request`, a client that is still connected gets the answers that it waits for."""
    if execution.status == "queued":
        ending = ledger.not_run("lost", "the server stopped before its turn")
    else:
        change = ledger.fall_back(db, execution.session_id, "the server stopped")
        outcome = ledger.with_state(stored_output(db, execution.id).summary(_LOST), change)
        ending = ledger.Ending("lost", execution.version, outcome)
    view, _ = ledger.finish(db, execution, ending, 0, settings)
    answers = last_words(Cell(request, 0), ending) if request else []
    events.append(
        db, execution.session_id, [*((execution.id, m) for m in answers), ledger.done(view)]
    )


def stored_output(db: Connection, execution_id: str) -> Output:
    output = Output()
    for message in events.outputs(db, execution_id):
        output.add(message)
    return output
