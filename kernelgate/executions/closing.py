"""What a follower of the events still needs, when the kernel did not finish a cell."""

from kernelgate.executions.runner import Cell
from kernelgate.feedback.render import describe_change
from kernelgate.schemas.executions import CellError
from kernelgate.schemas.messages import SERVER, Message
from kernelgate.sessions.ledger import Ending


def last_words(
    cell: Cell, ending: Ending, *, aborted: bool = False, said_error: bool = False
) -> list[Message]:
    parent, unsaid, outcome = cell.request.header, [], ending.outcome
    error = outcome.error or CellError(name="Error", message=ending.status)
    lines = [f"{error.name}: {error.message}"]
    if outcome.state_change:
        lines.append(describe_change(outcome.state_change))
    content: dict[str, object] = {"ename": error.name, "evalue": error.message, "traceback": lines}
    if not cell.heard_status:
        unsaid.append(Message.make("iopub", "status", {"execution_state": "busy"}, parent))
    # Code may swallow the interrupt that a limit sends, and then the kernel reports nothing.
    unexplained = ending.status == "timeout" and not said_error
    if (unexplained or not cell.idle) and not aborted:
        unsaid.append(Message.make("iopub", "error", content, parent))
    if cell.wants_reply and cell.reply is None and parent.get("session") != SERVER:
        reply = {**content, "status": "aborted" if aborted else "error"}
        reply["execution_count"] = ending.version or 0
        kind = cell.request.type.removesuffix("_request") + "_reply"
        unsaid.append(Message.make("shell", kind, reply, parent))
    if not cell.idle:
        unsaid.append(Message.make("iopub", "status", {"execution_state": "idle"}, parent))
    return unsaid
