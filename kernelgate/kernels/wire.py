"""Converts Jupyter messages to and from frames, and makes strict JSON of whatever a kernel sent.

jupyter_client's `Session` would not do here: it raises on malformed JSON, and bounds nothing.
"""

import json
import math
from typing import Any

from kernelgate.errors import TooLarge
from kernelgate.guest.frames import MAX_FRAME, MAX_JSON, MAX_PARTS, Frame, FrameError
from kernelgate.schemas.messages import Channel, Message

_CHANNELS: tuple[Channel, ...] = ("iopub", "shell", "control", "stdin")
_MAX_DEPTH = 100
_MAX_VALUES = 500_000
_MAX_DIGITS = 1000
_MAX_HEADER = 16 << 10


def to_parts(message: Message) -> list[bytes]:
    objects = (message.header, message.parent_header, message.metadata, message.content)
    return [*(json.dumps(value).encode() for value in objects), *message.buffers]


def check_size(message: Message) -> None:
    """Raises `TooLarge` if a client's message would not fit in a frame."""
    sizes = [len(part) for part in to_parts(message)]
    if len(sizes) >= MAX_PARTS or sum(sizes) > MAX_FRAME - 8192 or sizes[0] > _MAX_HEADER // 2:
        raise TooLarge(f"a message may have {MAX_FRAME >> 20} MB in all, and a header of 8 KB")


def from_frame(frame: Frame) -> Message:
    """Returns the message in a frame from the relay, or raises `FrameError`."""
    channel = frame.fields.get("channel")
    sizes = [len(part) for part in frame.parts[:4]]
    if channel not in _CHANNELS or len(sizes) < 4:
        raise FrameError("a message has no channel or lacks a part")
    if sum(sizes) > MAX_JSON or max(sizes[:2]) > _MAX_HEADER:
        raise FrameError("a message is too large")
    header, parent, metadata, content = map(strict_object, frame.parts[:4])
    if header.get("msg_type") == "stream":
        name, text = content.get("name"), content.get("text")
        content = {
            "name": "stderr" if name == "stderr" else "stdout",
            "text": text if isinstance(text, str) else "",
        }
    return Message.model_construct(
        channel=channel,
        header=header,
        parent_header=parent,
        metadata=metadata,
        content=content,
        buffers=frame.parts[4:],
    )


def strict_object(raw: bytes) -> dict[str, Any]:
    """Parses untrusted JSON into an object that any client and database can take.

    NaN and infinities become null, and invalid bytes and lone surrogates become U+FFFD. A value
    that is nested too deeply, or comes after too many others, becomes null. Anything but an object
    becomes `{}`.
    """
    left = _MAX_VALUES

    def sanitize(value: Any, depth: int) -> Any:
        nonlocal left
        left -= 1
        if isinstance(value, str):
            return value if value.isascii() else _replace_lone_surrogates(value)
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if not isinstance(value, dict | list):
            return value
        if depth > _MAX_DEPTH or len(value) > left:
            return None
        if isinstance(value, list):
            return [sanitize(item, depth + 1) for item in value]
        return {sanitize(name, depth): sanitize(item, depth + 1) for name, item in value.items()}

    try:
        parsed = sanitize(_DECODER.decode(raw.decode(errors="replace")), 0)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _replace_lone_surrogates(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _parse_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _MAX_DIGITS else digits


_DECODER = json.JSONDecoder(parse_int=_parse_integer)
