"""One connection from a sandbox: its bounds, its one HTTP request, and what is logged of it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Protocol

import h11

from kernelgate.errors import KernelgateError
from kernelgate.settings.access import Network

_MAX_HEAD_BYTES = 64 << 10
_HOUR_S = 3600


class Stream(Protocol):
    async def read(self) -> bytes:
        """Empty at the end."""

    async def write(self, data: bytes) -> None:
        """Waits while the sandbox is not reading."""

    def write_eof(self) -> None: ...


class Refused(KernelgateError):
    """Its message goes into the sandbox, so it holds no secret and no address of the host's."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Usage:
    """One key's, so that a fork or a new session gains nothing."""

    connections: int = 0
    size: int = 0
    since: float = -_HOUR_S

    def add(self, size: int) -> int:
        """Gives the bytes of this hour."""
        if time.monotonic() - self.since >= _HOUR_S:
            self.size, self.since = 0, time.monotonic()
        self.size += size
        return self.size


class Connection:
    def __init__(self, stream: Stream, bounds: Network, usage: Usage) -> None:
        self.target = ""
        self.address = ""
        self.sent = 0
        self.received = 0
        self.answered = False
        self._stream = stream
        self._bounds = bounds
        self._usage = usage
        self._http = h11.Connection(h11.SERVER, _MAX_HEAD_BYTES)
        self._deadline: asyncio.Timeout | None = None
        self._ends_at = asyncio.get_running_loop().time() + bounds.connection_s

    @contextlib.asynccontextmanager
    async def timed(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(None) as self._deadline:
                self._extend_deadline()
                yield
        except TimeoutError:
            idle_s, most_s = self._bounds.idle_s, self._bounds.connection_s
            old = asyncio.get_running_loop().time() >= self._ends_at
            cause = f"open for {most_s:g} s" if old else f"idle for {idle_s:g} s"
            raise Refused(504, f"the connection was {cause}") from None
        finally:
            self._deadline = None

    def charge(self, size: int) -> None:
        bounds = self._bounds
        if self._usage.add(size) > bounds.hourly_mb << 20:
            raise Refused(429, f"this key has used its {bounds.hourly_mb} MB for this hour")
        if self.sent + self.received > bounds.connection_mb << 20:
            raise Refused(413, f"a connection may carry {bounds.connection_mb} MB")
        self._extend_deadline()

    async def read(self) -> bytes:
        data = await self._stream.read()
        self.sent += len(data)
        self.charge(len(data))
        return data

    async def write(self, data: bytes) -> None:
        self.received += len(data)
        self.charge(len(data))
        self.answered = True
        await self._stream.write(data)

    def write_eof(self) -> None:
        self._stream.write_eof()

    async def event(self) -> object:
        """The next part of the request."""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self.read())
        except h11.RemoteProtocolError as error:
            raise Refused(error.error_status_hint, "that is not a valid HTTP request") from None
        return event

    @property
    def early_data(self) -> bytes:
        """What came after the request."""
        return self._http.trailing_data[0]

    async def begin_answer(self, headers: Sequence[str]) -> None:
        await self.write(_head(200, "OK", headers))

    async def refuse(self, refusal: Refused) -> None:
        """It fits the window, so this never waits. Most clients show only the status line."""
        text = f"kernelgate: {refusal}".encode("ascii", "replace")[:1000]
        reason = f"{HTTPStatus(refusal.status).phrase} ({text.decode()})"
        headers = ["Content-Type: text/plain", f"Content-Length: {len(text)}"]
        await self._stream.write(_head(refusal.status, reason, headers) + text)

    def _extend_deadline(self) -> None:
        if self._deadline and not self._deadline.expired():
            now = asyncio.get_running_loop().time()
            self._deadline.reschedule(min(now + self._bounds.idle_s, self._ends_at))


def _head(status: int, reason: str, headers: Sequence[str]) -> bytes:
    return "\r\n".join(
        [f"HTTP/1.1 {status} {reason}", *headers, "Connection: close\r\n\r\n"]
    ).encode()
