"""The host's end of one TCP connection that the relay carries (see `guest/connections.py`)."""

import asyncio
from typing import Any

from kernelgate.errors import KernelgateError, TooManyRequests
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.kernels.link import Death, Link


def connection_number(frame: Frame) -> int:
    """Returns the number of the connection that a frame is about."""
    number = frame.fields.get("id")
    if type(number) is not int or not 0 <= number < 2**63:
        raise FrameError("it named no connection")
    return number


class GuestConnection:
    """A byte stream to a socket in the sandbox, with a window of flow control each way."""

    def __init__(self, link: Link, kind: str, number: int, window: int) -> None:
        self._link = link
        self._kind = kind
        self._number = number
        self._window = window
        self._unread = bytearray()
        self._at_eof = False
        self._failure: KernelgateError | None = None
        self._credit = window
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    def send(self, op: str, *parts: bytes, **fields: Any) -> None:
        try:
            self._link.send(self._kind, parts, op=op, id=self._number, **fields)
        except TooManyRequests:
            # All windows together fit the link's buffer, so the guest's acknowledgements were
            # false.
            self._link.die(Death("garbled", "the sandbox stopped reading its connections"))

    def on_frame(self, frame: Frame) -> None:
        """Takes `data`, `eof` or `ack`. Raises `FrameError` if the guest exceeds its window."""
        op, size = frame.fields.get("op"), frame.fields.get("size")
        room = self._window - len(self._unread)
        if op == "data" and frame.parts and len(frame.parts[0]) <= room:
            self._unread += frame.parts[0]
        elif op == "eof":
            self._at_eof = True
        elif op == "ack" and type(size) is int and 0 <= size <= self._window - self._credit:
            self._credit += size
        else:
            raise FrameError("it broke the rules of a connection")
        (self._writable if op == "ack" else self._readable).set()

    def fail(self, failure: KernelgateError) -> None:
        """Makes writes raise `failure`, and reads too once the buffered bytes have been read."""
        self._failure = self._failure or failure
        self._readable.set()
        self._writable.set()

    async def read(self) -> bytes:
        """Waits for bytes and returns all that are buffered, or b"" at the end of the stream."""
        while not self._unread and not self._at_eof:
            if self._failure:
                raise self._failure
            self._readable.clear()
            await self._readable.wait()
        data, self._unread = bytes(self._unread), bytearray()
        if data:
            self.send("ack", size=len(data))
        return data

    async def write(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            while not (self._credit or self._failure):
                self._writable.clear()
                await self._writable.wait()
            if self._failure:
                raise self._failure
            piece = data[offset : offset + self._credit]
            self._credit -= len(piece)
            offset += len(piece)
            self.send("data", piece)

    def write_eof(self) -> None:
        self.send("eof")
