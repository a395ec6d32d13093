"""Follows a websocket's frames as they pass, so that a close frame can be put between two.

Libraries hold a whole frame to parse it. This holds only its header, so frames may be of any size.
"""

from websockets.frames import Close, Frame, Opcode

_LENGTH_BYTES = {126: 2, 127: 8}
"""The two values of a frame's length field that mean "the length follows", in so many bytes."""
_MAX_REASON_BYTES = 123


class FrameBoundaries:
    """Tracks where one direction of a websocket stands: inside a frame, or between two."""

    def __init__(self) -> None:
        self._header = b""
        self._payload_left = 0
        self._closed = False

    def feed(self, data: bytes) -> None:
        """Follows the frames in the next bytes, and notes where the last one ends."""
        data, offset = self._header + data, self._payload_left
        while offset + 2 <= len(data):
            length, masked = data[offset + 1] & 0x7F, data[offset + 1] >> 7
            end = offset + 2 + _LENGTH_BYTES.get(length, 0)
            if end > len(data):
                break
            if length in _LENGTH_BYTES:
                length = int.from_bytes(data[offset + 2 : end])
            self._closed = self._closed or data[offset] & 0x0F == Opcode.CLOSE
            offset = end + 4 * masked + length
        self._header, self._payload_left = data[offset:], max(offset - len(data), 0)

    def close_frame(self, code: int, reason: str) -> bytes:
        """Returns a close frame, or no bytes inside a frame or after the server's own close."""
        if self._header or self._payload_left or self._closed:
            return b""
        reason = reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        return Frame(Opcode.CLOSE, Close(code, reason).serialize()).serialize(mask=False)
