"""Whole Jupyter messages, and the numbered events that hold them."""

import uuid
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

Channel = Literal["shell", "control", "stdin", "iopub", "service"]
"""Jupyter's four channels, and `service` for our own messages, such as `execution_done`."""

SERVER = "kernelgate"
"""The `session` in the header of every message that the server makes."""
_ONLY_ASK = (
    "comm_info_request",
    "complete_request",
    "history_request",
    "inspect_request",
    "is_complete_request",
    "kernel_info_request",
    "kernelgate_variables_request",
    "kernelgate_widgets_request",
)
"""The requests that only ask the kernel something, and run none of the client's code."""


class Message(BaseModel):
    """A Jupyter message, with the channel that it travels on."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    channel: Channel
    header: dict[str, Any]
    parent_header: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    content: dict[str, Any] = Field(default_factory=dict)
    buffers: list[bytes] = Field(default_factory=list)

    @classmethod
    def make(
        cls,
        channel: Channel,
        msg_type: str,
        content: dict[str, Any],
        parent: dict[str, Any] | None = None,
    ) -> Self:
        """Returns a new message from the server. `parent` is the header of the one it answers."""
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": msg_type,
            "session": SERVER,
            "username": SERVER,
            "date": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "version": "5.3",
        }
        return cls(channel=channel, header=header, parent_header=parent or {}, content=content)

    @classmethod
    def execute_request(cls, code: str, *, allow_stdin: bool = False, silent: bool = False) -> Self:
        content = {
            "code": code,
            "silent": silent,
            "store_history": not silent,
            "user_expressions": {},
            "allow_stdin": allow_stdin,
            "stop_on_error": False,
        }
        return cls.make("shell", "execute_request", content)

    @property
    def id(self) -> str:
        return str(self.header.get("msg_id"))

    @property
    def type(self) -> str:
        return str(self.header.get("msg_type"))

    @property
    def only_asks(self) -> bool:
        """Whether the message is a request that runs none of its client's code."""
        return self.type in _ONLY_ASK

    @property
    def parent_id(self) -> str:
        return str(self.parent_header.get("msg_id"))


class Event(BaseModel):
    """A message as it is stored in a session's stream of events."""

    seq: int
    """The event's number in its session. Numbers count from 1, and are never used again."""
    execution_id: str | None
    message: Message
