"""Settles what a killed server left unfinished. No cell is run again."""

from sqlalchemy import Connection

from kernelgate.schemas.executions import CellError
from kernelgate.sessions import ledger
from kernelgate.sessions.output import Output
from kernelgate.store import events, executions

_LOST = CellError(
    name="Lost",
    message="The server stopped during this cell. It may have run in part or in full, and it was "
    "not run again.",
)


def recover(db: Connection, feedback_chars: int) -> None:
    for execution in executions.unfinished(db):
        if execution.status == "queued":
            ending = ledger.not_run("lost", "the server stopped before its turn")
        else:
            output = Output()
            for message in events.outputs(db, execution.id):
                output.add(message)
            change = ledger.fall_back(db, execution.session_id, "the server stopped")
            outcome = ledger.with_state(output.summary(_LOST), change)
            ending = ledger.Ending("lost", execution.version, outcome)
        view, _ = ledger.finish(db, execution, ending, 0, feedback_chars)
        events.append(db, execution.session_id, [ledger.done(view)])
