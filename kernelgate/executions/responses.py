"""Executions as clients see them."""

from collections.abc import Sequence

from pydantic import Field

from kernelgate.executions.mime_types import mime_type
from kernelgate.feedback.render import render
from kernelgate.schemas.executions import Artifact, Execution, Outcome, StateChange, Status
from kernelgate.schemas.messages import Message
from kernelgate.schemas.tools import ToolCall
from kernelgate.schemas.tries import Try, TryAttempt
from kernelgate.store.executions import ExecutionRecord


class TryOutcome(Outcome):
    """What is stored as the outcome of a try."""

    attempts: list[TryAttempt] = Field(default_factory=list)
    kept: int | None = None
    check_stays: bool = False


def execution(
    record: ExecutionRecord,
    status: Status,
    version: int | None,
    outcome: Outcome,
    queued_behind: str | None = None,
) -> Execution:
    """Returns the view of an execution, whose artifacts have relative, unsigned URLs."""
    if isinstance(outcome, TryOutcome) and outcome.kept is not None:
        version = outcome.attempts[outcome.kept].version
    view = (Try if record.kind == "try" else Execution)(
        **dict(outcome),
        id=record.id,
        session_id=record.session_id,
        version=version,
        status=status,
        queued_behind=queued_behind,
    )
    view.artifacts = [
        artifact.model_copy(update={"url": f"/v1/executions/{record.id}/artifacts/{index}"})
        for index, artifact in enumerate(outcome.artifacts)
    ]
    return view


def stored_execution(record: ExecutionRecord) -> Execution:
    outcome = (TryOutcome if record.kind == "try" else Outcome).model_validate_json(
        record.outcome or "{}"
    )
    return execution(record, record.status, record.version, outcome)


def unfinished(
    record: ExecutionRecord,
    version: int | None,
    outcome: Outcome,
    *,
    begun: bool,
    queued_behind: str | None,
    feedback_chars: int,
    tool_calls: Sequence[ToolCall] = (),
) -> Execution:
    """Returns the view of an execution that is queued, running or waiting for tools."""
    view = execution(record, "running" if begun else "queued", version, outcome, queued_behind)
    if tool_calls:
        view.status, view.tool_calls = "waiting", [*tool_calls]
    view.feedback = render(view, feedback_chars)
    return view


def with_state_change(outcome: Outcome, change: StateChange | None) -> Outcome:
    """Returns the outcome with `state_change` and `kernel_state` set, if there is a change."""
    if change is None:
        return outcome
    state = "restored" if change.restored_from else "lost"
    return outcome.model_copy(update={"kernel_state": state, "state_change": change})


def done(view: Execution) -> Message:
    """Returns the `execution_done` event."""
    return Message.make("service", "execution_done", view.model_dump(mode="json"))


def artifact(name: str, size: int) -> Artifact:
    return Artifact(name=name, mime_type=mime_type(name), size=size, url="")
