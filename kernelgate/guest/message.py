"""A Jupyter message as the relay handles it: still serialised, and parsed only on demand.

The guest does without jupyter_client, whose import would slow every sandbox's start.
"""

import json
import os
import time
from functools import cached_property
from typing import Any


class RawMessage:
    """One Jupyter message and the channel on which it travels.

    `parts` holds the header, parent header, metadata and content as JSON, and then any buffers.
    """

    def __init__(self, channel: str, parts: list[bytes]) -> None:
        self.channel = channel
        self.parts = parts

    @classmethod
    def make(
        cls, channel: str, msg_type: str, content: dict[str, Any], parent: dict[str, Any]
    ) -> "RawMessage":
        header = {
            "msg_id": os.urandom(16).hex(),
            "msg_type": msg_type,
            "session": "relay",
            "username": "kernel",
            "date": time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime()),
            "version": "5.3",
        }
        return cls(channel, [json.dumps(part).encode() for part in (header, parent, {}, content)])

    @cached_property
    def header(self) -> dict[str, Any]:
        return _parse_object(self.parts[0])

    @cached_property
    def parent(self) -> dict[str, Any]:
        return _parse_object(self.parts[1])

    @cached_property
    def content(self) -> dict[str, Any]:
        return _parse_object(self.parts[3])

    @property
    def type(self) -> str:
        return str(self.header.get("msg_type"))

    @property
    def is_idle(self) -> bool:
        return self.type == "status" and self.content.get("execution_state") == "idle"

    def with_content(self, content: dict[str, Any]) -> "RawMessage":
        changed = [*self.parts[:3], json.dumps(content).encode(), *self.parts[4:]]
        return RawMessage(self.channel, changed)


def _parse_object(part: bytes) -> dict[str, Any]:
    """Parses a JSON object. Anything else counts as an empty one."""
    try:
        value = json.loads(part.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
