"""Splits or shortens a Jupyter message that is too large for a frame.

A huge value then loses only its own output, where an oversized frame would end the sandbox.
"""

from collections.abc import Iterator
from typing import Any

from kernelgate.guest.frames import MAX_FRAME, MAX_JSON, MAX_PARTS
from kernelgate.guest.message import RawMessage

STREAM_CHARS = 256 << 10
_KEPT_CHARS = 64 << 10
_KEPT_ITEMS = 50
_ESSENTIAL = ("status", "execution_count", "execution_state", "ename", "evalue", "line")


def fit(message: RawMessage) -> Iterator[tuple[RawMessage, bool]]:
    """Yields the messages to send in its place, each with whether something was cut from it."""
    if len(message.parts[3]) > 4 * STREAM_CHARS and message.type == "stream":
        text = str(message.content.get("text", ""))
        for start in range(0, len(text), STREAM_CHARS):
            piece = {**message.content, "text": text[start : start + STREAM_CHARS]}
            yield message.with_content(piece), False
    elif _fits(message):
        yield message, False
    else:
        yield _cut(message), True


def _fits(message: RawMessage) -> bool:
    sizes = [len(part) for part in message.parts]
    return sum(sizes[:4]) <= MAX_JSON and sum(sizes) <= MAX_FRAME - 8192 and len(sizes) < MAX_PARTS


def _cut(message: RawMessage) -> RawMessage:
    size = sum(map(len, message.parts))
    notice = f"[an output of {size:,} bytes was too large to send]"
    bare = RawMessage(message.channel, [*message.parts[:2], b"{}", b"{}"])
    if message.type.startswith("comm_"):
        # Half a comm message would corrupt the widget that it addresses.
        text = {"name": "stderr", "text": notice + "\n"}
        return RawMessage.make("iopub", "stream", text, message.parent)
    content = dict(message.content)
    if isinstance(data := content.get("data"), dict):
        # A cut image or document is worthless; the plain text beside it is not.
        content["data"] = {"text/plain": f"{data.get('text/plain', '')}\n{notice}"}
    shortened = bare.with_content({name: _shorten(value) for name, value in content.items()})
    if _fits(shortened):
        return shortened
    return bare.with_content({name: _shorten(content.get(name)) for name in _ESSENTIAL})


def _shorten(value: Any, depth: int = 3) -> Any:
    if isinstance(value, str) and len(value) > _KEPT_CHARS:
        half = _KEPT_CHARS // 2
        return f"{value[:half]}\n[… {len(value) - 2 * half:,} characters cut …]\n{value[-half:]}"
    if isinstance(value, list):
        return [_shorten(item, depth - 1) for item in value[-_KEPT_ITEMS:] if depth]
    if isinstance(value, dict):
        items = list(value.items())[:_KEPT_ITEMS]
        return {name: _shorten(item, depth - 1) for name, item in items if depth}
    return value
