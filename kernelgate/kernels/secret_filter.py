"""Takes a session's secrets out of what its kernel sends, before anything is stored or shown."""

from collections.abc import Iterator
from typing import Any

from kernelgate.feedback.secret_values import MARK, MIN_FRAGMENT_CHARS, SecretValues, marked
from kernelgate.schemas.messages import Message

_PROTOCOL = frozenset(("status", "execution_state", "comm_id", "target_name", "transient"))
_BETWEEN_WRITES = ("display_data", "update_display_data", "comm_open", "comm_msg", "comm_close")
"""A progress bar sends these while a secret may be half printed, so they release nothing."""
_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


class StreamFilter:
    """For text that comes in pieces. An end that may begin a secret waits for the next piece."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, secrets: SecretValues, piece: str) -> str:
        text = self._held + piece
        spans, cut = secrets.spans(text), len(text) - secrets.begun(text, 1)
        if past := max((end for start, end in spans if start < cut < end), default=0):
            cut = len(text) - secrets.begun(text[past:], 1)
        self._held = text[cut:]
        return marked(text[:cut], (span for span in spans if span[1] <= cut))

    def flush(self, secrets: SecretValues) -> str:
        held, self._held = self._held, ""
        return MARK if len(held) >= MIN_FRAGMENT_CHARS else secrets.hide(held)


class SecretFilter:
    def __init__(self) -> None:
        self._streams = {"stdout": StreamFilter(), "stderr": StreamFilter()}
        self._last: dict[str, Message] = {}

    def apply(self, secrets: SecretValues, message: Message) -> Iterator[Message]:
        """Gives the messages to pass on in its place."""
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
            "content": {key: _field(secrets, key, value) for key, value in message.content.items()},
            "metadata": secrets.hide_within(message.metadata),
            "buffers": [_buffer(secrets, data) for data in message.buffers],
        }
        yield message.model_copy(update=hidden)

    def _flush(self, secrets: SecretValues) -> Iterator[Message]:
        last, self._last = self._last, {}
        for name, message in last.items():
            if text := self._streams[name].flush(secrets):
                header = {**message.header, "msg_id": f"{message.id}-end"}
                content = {"name": name, "text": text}
                yield message.model_copy(update={"header": header, "content": content})


def _field(secrets: SecretValues, name: str, value: Any) -> Any:
    """A secret that happens to be a word of the protocol must not break the protocol."""
    if name in _PROTOCOL:
        return value
    if name == "data" and isinstance(value, dict):
        return {
            kind: shown if kind in _BINARY else secrets.hide_within(shown)
            for kind, shown in value.items()
        }
    return secrets.hide_within(value)


def _buffer(secrets: SecretValues, data: bytes) -> bytes:
    """Its length stays, since other fields may describe it."""
    for value in secrets.values:
        raw = value.strip().encode()
        data = data.replace(raw, b"*" * len(raw))
    return data
