"""An execution's tool calls and their results, which are among its events."""

from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.schemas.tools import CALL, RESULT, RecordedCall, ToolCall
from kernelgate.store import events


class CallRecord(NamedTuple):
    """The tool calls that one execution made."""

    calls: list[RecordedCall]
    answered: list[str]
    """The ids of the calls that have results, in the order in which the results came."""

    @property
    def unanswered(self) -> list[ToolCall]:
        return [
            ToolCall(id=call.id, name=call.name, input=call.input)
            for call in self.calls
            if not call.answered
        ]


def of_execution(db: Connection, execution_id: str) -> CallRecord:
    calls: dict[str, RecordedCall] = {}
    answered = []
    for message in events.outputs(db, execution_id):
        content = message.content
        if message.type == CALL:
            calls[content["id"]] = RecordedCall(**content)
        elif message.type == RESULT:
            calls[content["id"]] = calls[content["id"]].model_copy(
                update={**content, "answered": True}
            )
            answered.append(content["id"])
    return CallRecord([*calls.values()], answered)
