"""Connect RPC with its JSON codec, which is how the SDKs speak to `envd`."""

import json
import struct
from collections.abc import AsyncIterator, Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from kernelgate.errors import Refusal, TooLarge

CONTENT_TYPE = "application/connect+json"
MAX_MESSAGE_BYTES = 16 << 20
END = 2
"""The flag of a stream's last envelope."""

_HEAD = struct.Struct(">BI")
"""The header of an envelope: its flags, and the length of its message."""
_CUT_OFF = "the body ends within a message"
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "failed_precondition",
    413: "invalid_argument",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
    507: "resource_exhausted",
}


class ProtoMessage(BaseModel):
    """A protobuf message as JSON. As in protobuf, an unknown field is skipped."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, val_json_bytes="base64"
    )


def error(refusal: Refusal, status: int) -> dict[str, str]:
    """Returns the refusal as Connect's error, whose code follows from the HTTP status."""
    code = refusal.code if refusal.code == "already_exists" else _CODES.get(status, "internal")
    return {"code": code, "message": str(refusal)}


def envelope(message: dict[str, Any], flags: int = 0) -> bytes:
    """Returns one message of a stream as JSON, behind its header."""
    data = json.dumps(message).encode()
    return _HEAD.pack(flags, len(data)) + data


async def messages(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yields each message of a streamed body as soon as it is complete."""
    unread = bytearray()
    async for chunk in chunks:
        unread += chunk
        for message in _take_messages(unread):
            yield message
    if unread:
        raise Refusal(_CUT_OFF)


def unwrap(body: bytes) -> bytes:
    """Returns a whole body without the headers of its envelopes."""
    unread = bytearray(body)
    content = b"".join(_take_messages(unread))
    if unread:
        raise Refusal(_CUT_OFF)
    return content


def _take_messages(unread: bytearray) -> Iterator[bytes]:
    """Removes the complete envelopes from the start of the buffer, and yields their messages."""
    while len(unread) >= _HEAD.size:
        flags, size = _HEAD.unpack_from(unread)
        if flags:
            raise Refusal("the body must be Connect envelopes of JSON, without compression")
        if size > MAX_MESSAGE_BYTES:
            raise TooLarge(f"a message is over the limit of {MAX_MESSAGE_BYTES} bytes")
        if len(unread) < (end := _HEAD.size + size):
            return
        message = bytes(unread[_HEAD.size : end])
        del unread[:end]
        yield message
