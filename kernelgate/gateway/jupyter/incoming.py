"""Makes what a client sent into a message that every kernel accepts.

A kernel drops a message that it cannot parse without a word, and its sender would wait for ever.
"""

import contextlib
import re
import time
from datetime import datetime
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from kernelgate.errors import Refusal
from kernelgate.schemas.messages import Message

_MAX_FIELD = 1000
_CONTROL_ONLY = ("interrupt_request", "debug_request")


def envelope(sent: dict[str, Any], client: str) -> Message:
    """Returns a message with only the channel and the header, which are enough to answer it.

    The header's `session` gains the client's name. A kernel copies the header into all that it
    sends in answer, so each stored event says whose it is, whatever sessions clients claim.
    """
    header = sent.get("header")
    given = {**sent, **header} if isinstance(header, dict) else sent
    msg_type = _text(given.get("msg_type"))
    if not msg_type:
        raise Refusal("a message needs a `header` with a `msg_type`")
    channel: Any = sent.get("channel")
    if channel not in ("shell", "control", "stdin"):
        usual = "control" if msg_type in _CONTROL_ONLY else "shell"
        channel = "stdin" if msg_type == "input_reply" else usual
    message = Message.make(channel, msg_type, {})
    version = _text(given.get("version"))
    message.header |= {
        "msg_id": _text(given.get("msg_id")) or message.id,
        "session": f"{client}/{_text(given.get('session'))}",
        "username": _text(given.get("username")),
        "date": _date(given.get("date")) or message.header["date"],
        "version": version if re.fullmatch(r"5\.[0-9]{1,3}", version) else "5.3",
    }
    return message


def fill(message: Message, sent: dict[str, Any]) -> None:
    """Checks the content, metadata and buffers that were sent, and puts them in the message."""
    content, metadata = sent.get("content") or {}, sent.get("metadata") or {}
    if not isinstance(content, dict) or not isinstance(metadata, dict):
        raise Refusal("a message's `content` and `metadata` must be objects")
    try:
        to_json([content, metadata])
    except PydanticSerializationError:
        raise Refusal("a message holds text that is not Unicode, or is nested too deeply") from None
    if message.type == "execute_request":
        content = _with_defaults(content)
    elif message.type == "input_reply":
        content = {**content, "value": str(content.get("value", ""))}
    message.content, message.buffers = content, sent["buffers"]
    # `stop_on_error` goes by when a cell was sent, which may be well before it is queued.
    message.metadata = {**metadata, "received_at": time.time()}


def _with_defaults(content: dict[str, Any]) -> dict[str, Any]:
    def flag(name: str, default: bool) -> bool:
        return default if content.get(name) is None else bool(content[name])

    silent, expressions = flag("silent", False), content.get("user_expressions")
    return {
        **content,
        "silent": silent,
        "store_history": flag("store_history", True) and not silent,
        "user_expressions": expressions if isinstance(expressions, dict) else {},
        "allow_stdin": flag("allow_stdin", False),
        "stop_on_error": flag("stop_on_error", True),
    }


def _text(value: object) -> str:
    text = str(value) if isinstance(value, str | int) else ""
    return text[:_MAX_FIELD].encode(errors="replace").decode()


def _date(value: object) -> str | None:
    with contextlib.suppress(ValueError):
        text = value.isoformat() if isinstance(value, datetime) else _text(value)
        if datetime.fromisoformat(text).tzinfo:
            return text
    return None
