"""`/v1/sessions/{id}/stream`: a session's events out, and cells, interrupts and answers in."""

import base64
import contextlib
import json
import logging
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from kernelgate.errors import InvalidField, Refusal
from kernelgate.gateway.base import as_refusal, refusing_invalid
from kernelgate.gateway.sockets import Socket
from kernelgate.gateway.v1 import AfterQuery, StreamEvent
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import CellRequest, Execution, Name, ToolResults
from kernelgate.schemas.messages import Event, Message
from kernelgate.schemas.tools import CALL, RESULT

log = logging.getLogger(__name__)


class _Incoming(BaseModel):
    """A message's fields stand beside its `type`, or under `content` as an event's do."""

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("content"), dict):
            return {**value.pop("content"), **value}
        return value


class Execute(_Incoming, CellRequest):
    type: Literal["execute"]
    allow_stdin: bool = True


class Interrupt(_Incoming):
    type: Literal["interrupt"]


class InputReply(_Incoming):
    type: Literal["input_reply"]
    value: str


class Results(_Incoming, ToolResults):
    type: Literal["tool_results"]
    execution_id: Name | None = None
    """By default, that of the last call on this socket."""


Incoming = Execute | Interrupt | InputReply | Results
_INCOMING: TypeAdapter[Incoming] = TypeAdapter(Annotated[Incoming, Field(discriminator="type")])


class NotebookEvent(StreamEvent):
    """With what only widgets need."""

    parent_id: str
    buffers: list[str]


class StreamSocket(Socket):
    async def prepare(self) -> None:
        await super().prepare()
        self._after = self.query(AfterQuery).after
        session = await self.gateway.service.session(self.caller, self.path_kwargs["id"])
        self._session_id = session.id
        self._last_calling: str | None = None

    def open(self, *_: str, **__: str) -> None:
        self.pump(self._forward())

    async def on_message(self, raw: str | bytes) -> None:
        """Tornado reads the next message only when this returns, which keeps cells in order."""
        try:
            await self.admit(self.caller)
            with refusing_invalid():
                await self._handle(_INCOMING.validate_json(raw))
        except Exception as error:
            if not isinstance(error, Refusal):
                log.exception("a websocket message failed")
            # Not an event of the session, so it has no number.
            content = as_refusal(error).body()["error"]
            notice = {"seq": None, "execution_id": None, "type": "refused", "content": content}
            await self.send(json.dumps(notice))

    async def _handle(self, message: Incoming) -> None:
        service, caller, session_id = self.gateway.service, self.caller, self._session_id
        if isinstance(message, Execute):
            request = Message.execute_request(message.code, allow_stdin=message.allow_stdin)
            cell = CellRequest(
                **{name: getattr(message, name) for name in CellRequest.model_fields}
            )
            await service.call(caller, op.QueueMessage(session_id, request, cell))
        elif isinstance(message, Results):
            if not (execution_id := message.execution_id or self._last_calling):
                raise InvalidField("execution_id", "is needed, since this socket has seen no call")
            results = ToolResults(results=message.results, wait_s=0)
            await service.call(caller, op.AnswerTools(execution_id, results, session_id))
        elif isinstance(message, InputReply):
            reply = Message.make("stdin", "input_reply", {"value": message.value})
            await service.call(caller, op.SendMessage(session_id, reply))
        else:
            await service.call(caller, op.Interrupt(session_id))

    async def _forward(self) -> None:
        events = self.gateway.service.events(self.caller, self._session_id, self._after)
        async with contextlib.aclosing(events):
            async for event in events:
                if event.message.channel not in ("shell", "control"):
                    await self.send(self._project(event).model_dump_json())

    def _project(self, event: Event) -> StreamEvent:
        shown = StreamEvent.of(event)
        if shown.type == CALL:
            self._last_calling = event.execution_id
        elif shown.type == RESULT:
            # An output may be larger than a client lets a message be.
            shown.content = {key: value for key, value in shown.content.items() if key != "output"}
        if event.message.channel == "service" and shown.content.get("artifacts"):
            execution = Execution.model_validate(shown.content)
            signed = self.gateway.links.sign(execution, self.caller, self.base_url)
            shown.content = signed.model_dump(mode="json")
        if not self.caller.in_notebook:
            return shown
        buffers = [base64.b64encode(buffer).decode() for buffer in event.message.buffers]
        return NotebookEvent.model_construct(
            **dict(shown), parent_id=event.message.parent_id, buffers=buffers
        )
