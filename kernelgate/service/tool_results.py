"""What the store alone can say to results for a cell's tool calls."""

from sqlalchemy import Connection

from kernelgate.errors import Conflict, NotFound
from kernelgate.executions.tool_client import check_results
from kernelgate.schemas.executions import ToolResults
from kernelgate.schemas.sessions import Caller
from kernelgate.store import executions, tool_calls
from kernelgate.store.executions import ExecutionRecord


def find(db: Connection, caller: Caller, id: str, session_id: str | None) -> ExecutionRecord:
    record = executions.get(db, id, caller)
    if session_id not in (None, record.session_id):
        raise NotFound(f"the session has no execution {id!r}")
    if record.tools is None:
        raise Conflict("that execution was given no tools")
    return record


def check_repeated(db: Connection, execution_id: str, results: ToolResults) -> None:
    """For a cell that is not running, which takes only the results that it already has."""
    record = tool_calls.of_execution(db, execution_id)
    check_results(results.results, {call.id for call in record.calls}, {*record.answered})
