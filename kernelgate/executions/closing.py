"""The messages that a follower of the events still needs, when the kernel did not send them."""

from kernelgate.errors import Aborted
from kernelgate.executions.state import ExecutionState
from kernelgate.feedback.parts import describe_change
from kernelgate.schemas.executions import CellError, Execution
from kernelgate.schemas.messages import SERVER, Message


def closing_messages(
    state: ExecutionState, view: Execution, *, sent_error: bool = False
) -> list[Message]:
    """Returns whichever of `busy`, the error, the reply and `idle` the kernel never sent."""
    parent, messages = state.request.header, []
    aborted = isinstance(state.refusal, Aborted)
    error = view.error or CellError(name="Error", message=view.status)
    lines = [f"{error.name}: {error.message}"]
    if view.state_change:
        lines.append(describe_change(view.state_change))
    content: dict[str, object] = {"ename": error.name, "evalue": error.message, "traceback": lines}
    if not state.saw_status:
        messages.append(Message.make("iopub", "status", {"execution_state": "busy"}, parent))
    # Code may swallow the interrupt that a limit sends, and then the kernel reports nothing.
    unexplained = view.status == "timeout" and not sent_error
    if (unexplained or not state.idle) and not aborted:
        messages.append(Message.make("iopub", "error", content, parent))
    if state.wants_reply and state.reply is None and parent.get("session") != SERVER:
        reply = {**content, "status": "aborted" if aborted else "error"}
        reply["execution_count"] = view.version or 0
        kind = state.request.type.removesuffix("_request") + "_reply"
        messages.append(Message.make("shell", kind, reply, parent))
    if not state.idle:
        messages.append(Message.make("iopub", "status", {"execution_state": "idle"}, parent))
    return messages
