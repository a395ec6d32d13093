"""What the page's widgets send. The kernel's messages reach them on the session's stream."""

import contextlib
from typing import Annotated, Any

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from kernelgate.gateway.routes import RouteContext, Routes
from kernelgate.schemas import operations as op
from kernelgate.schemas.limits import Strict
from kernelgate.schemas.messages import Message
from kernelgate.service.questions import ask_kernel

_MAX_IDS = 500
_MAX_BODY_BYTES = 24 << 20
"""This is a little more than the largest message takes in base64."""

Id = Annotated[str, Field(min_length=1, max_length=200)]
Ids = Annotated[list[Id], Field(max_length=_MAX_IDS)]

routes = Routes()


class WidgetQuery(Strict):
    """The ids of the widgets whose state the page lacks."""

    ids: Ids


class FoundWidgets(BaseModel):
    """Which of those widgets the kernel has, and which it has closed."""

    found: Ids = []
    closed: Ids = []


class WidgetMessage(Strict):
    """A message from a widget in the page to its comm in the kernel."""

    msg_id: str = Field(pattern=r"^[0-9a-f]{16,32}$")
    comm_id: Id
    data: dict[str, Any]
    buffers: list[Base64Bytes] = Field([], max_length=1000)


@routes.add("POST", "/ui/sessions/{id}/widgets")
async def find_widgets(context: RouteContext, id: str, body: WidgetQuery) -> FoundWidgets:
    """Have the kernel send the whole state of these widgets and of those that they refer to.

    It makes no version and takes no iteration. A kernel that does not know the request has none.
    """
    content = {"ids": body.ids}
    reply, _ = await ask_kernel(context.service, context.caller, id, "kernelgate_widgets", content)
    with contextlib.suppress(ValidationError):
        return FoundWidgets.model_validate(reply)
    return FoundWidgets()


@routes.add("POST", "/ui/sessions/{id}/widget_message", status=204, max_body_bytes=_MAX_BODY_BYTES)
async def send_widget_message(context: RouteContext, id: str, body: WidgetMessage) -> None:
    """Queue a `comm_msg` as for a Jupyter client. Its `idle` has this `msg_id` as its parent."""
    message = Message.make("shell", "comm_msg", {"comm_id": body.comm_id, "data": body.data})
    message.header["msg_id"], message.buffers = body.msg_id, body.buffers
    await context.call(op.QueueMessage(id, message))
