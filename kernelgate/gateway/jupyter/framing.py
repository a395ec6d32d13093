"""Converts between websocket frames and messages, with jupyter_server's code for both framings."""

import json
import struct
from typing import Any

from jupyter_server.services.kernels.connection import base
from pydantic_core import to_json

from kernelgate.errors import Refusal
from kernelgate.schemas.messages import Message

V1 = "v1.kernel.websocket.jupyter.org"

# Its functions have no annotations.
_jupyter: Any = base
_SECTIONS = ("header", "parent_header", "metadata", "content")
_MAX_OFFSETS = 2048


def encode(message: Message, subprotocol: str | None) -> str | bytes:
    sections = {name: getattr(message, name) for name in _SECTIONS}
    if subprotocol == V1:
        parts = [*map(to_json, sections.values()), *message.buffers]
        return bytes(_jupyter.serialize_msg_to_ws_v1(parts, message.channel))
    # Many clients read the id and the type here, and not in the header.
    whole = {**sections, "channel": message.channel, "msg_id": message.id, "msg_type": message.type}
    whole["buffers"] = message.buffers
    if not message.buffers:
        return to_json(whole).decode()
    return bytes(_jupyter.serialize_binary_message(whole))


def decode(frame: str | bytes, subprotocol: str | None) -> dict[str, Any]:
    """Returns what the client sent, unchecked, except that `buffers` is a list of bytes."""
    try:
        if isinstance(frame, str):
            return {**json.loads(frame), "buffers": []}
        if subprotocol == V1:
            _check_offsets(frame, "<", "Q")
            channel, parts = _jupyter.deserialize_msg_from_ws_v1(frame)
            sections = dict(zip(_SECTIONS, map(json.loads, parts[:4]), strict=True))
            return {**sections, "channel": channel, "buffers": parts[4:]}
        if frame.startswith(b"{"):
            return decode(frame.decode(), subprotocol)
        _check_offsets(frame, "!", "I")
        return dict(_jupyter.deserialize_binary_message(frame))
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, struct.error) as why:
        raise Refusal(f"a frame is not a Jupyter message: {str(why)[:200]}") from None


def _check_offsets(frame: bytes, byte_order: str, integer: str) -> None:
    """Checks a frame's table of offsets. jupyter_server trusts it, and could allocate gigabytes."""
    (count,) = struct.unpack_from(byte_order + integer, frame)
    if count > _MAX_OFFSETS:
        raise ValueError(f"it claims {count} parts")
    _, *offsets = struct.unpack_from(f"{byte_order}{count + 1}{integer}", frame)
    if offsets != sorted(offsets) or offsets[-1] > len(frame):
        raise ValueError("its parts overlap or lie outside it")
