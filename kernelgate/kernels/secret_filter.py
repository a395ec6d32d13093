"""Masks a session's secrets in its kernel's messages, before anything is stored or shown."""

from collections.abc import Iterator
from typing import Any

from kernelgate.feedback.secret_values import MARK, MIN_FRAGMENT_CHARS, SecretValues, marked
from kernelgate.schemas.messages import Message

_PROTOCOL = frozenset(("status", "execution_state", "comm_id", "target_name", "transient"))
_BETWEEN_WRITES = ("display_data", "update_display_data", "comm_open", "comm_msg", "comm_close")
"""A progress bar sends these while a secret may be half printed, so they flush no held text."""
_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class StreamFilter:
    """Masks text that arrives in pieces. An end that may begin a secret waits for the next one."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, secrets: SecretValues, piece: str) -> str:
        """Returns the masked text that is safe to pass on so far."""
        text = self._held + piece
        spans, cut = secrets.spans(text), len(text) - secrets.prefix_at_end(text, 1)
        if past := max((end for start, end in spans if start < cut < end), default=0):
            cut = len(text) - secrets.prefix_at_end(text[past:], 1)
        self._held = text[cut:]
        return marked(text[:cut], (span for span in spans if span[1] <= cut))

    def flush(self, secrets: SecretValues) -> str:
        """Returns the held end, masked if it is long enough to give a part of a secret away."""
        held, self._held = self._held, ""
        return MARK if len(held) >= MIN_FRAGMENT_CHARS else secrets.hide(held)


class SecretFilter:
    """Masks every field of one kernel's messages, and secrets that span stream messages."""

    def __init__(self) -> None:
        self._streams = {"stdout": StreamFilter(), "stderr": StreamFilter()}
        self._last: dict[str, Message] = {}

    def apply(self, secrets: SecretValues, message: Message) -> Iterator[Message]:
        """Yields the masked messages to pass on in place of `message`."""
        if message.type == "stream":
            name = message.content["name"]
            self._last[name] = message
            if text := self._streams[name].feed(secrets, message.content["text"]):
                yield message.model_copy(update={"content": {"name": name, "text": text}})
            return
        # The reply has a channel of its own, and may overtake the cell's last output.
        if message.channel != "shell" and message.type not in _BETWEEN_WRITES:
            yield from self._flush(secrets)
        hidden = {
            "content": {
                key: _mask_field(secrets, key, value) for key, value in message.content.items()
            },
            "metadata": secrets.hide_within(message.metadata),
            "buffers": [_mask_buffer(secrets, data) for data in message.buffers],
        }
        yield message.model_copy(update=hidden)

    def _flush(self, secrets: SecretValues) -> Iterator[Message]:
        last, self._last = self._last, {}
        for name, message in last.items():
            if text := self._streams[name].flush(secrets):
                header = {**message.header, "msg_id": f"{message.id}-end"}
                content = {"name": name, "text": text}
                yield message.model_copy(update={"header": header, "content": content})


def _mask_field(secrets: SecretValues, name: str, value: Any) -> Any:
    """Masks one field of the content. It spares the protocol's own fields and binary data."""
    if name in _PROTOCOL:
        return value
    if name == "data" and isinstance(value, dict):
        return {
            kind: shown if kind in _BINARY else secrets.hide_within(shown)
            for kind, shown in value.items()
        }
    return secrets.hide_within(value)


def _mask_buffer(secrets: SecretValues, data: bytes) -> bytes:
    """Masks a binary buffer without changing its length, which other fields may describe."""
    for value in secrets.values:
        raw = value.strip().encode()
        data = data.replace(raw, b"*" * len(raw))
    return data
