"""A session's terminal: keys go in, and output comes out, until the shell exits."""

import asyncio
import json
import re
from collections.abc import Generator
from typing import Any, Self

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from kernelgate.client.transport import Transport, Unreachable, refusal
from kernelgate.errors import KernelgateError

_FRAME_BYTES = 256 << 10
_EXITED = re.compile(r"the shell exited with code (\d+)")


class AsyncTerminal:
    """An interactive shell in a session, which closing hangs up. Await it, or use `async with`."""

    def __init__(self, transport: Transport, path: str) -> None:
        self._transport = transport
        self._path = path
        self._connection: ClientConnection | None = None

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            self._connection = self._connection or await self._transport.socket(self._path)
        except InvalidStatus as error:
            raise refusal(error.response.status_code, bytes(error.response.body or b"")) from None
        except (OSError, EOFError, WebSocketException) as error:
            raise Unreachable(f"no terminal from {self._transport.url}: {error!r}") from error
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if output := await self.read():
            return output
        raise StopAsyncIteration

    @property
    def exit_code(self) -> int | None:
        """The shell's exit code, once all of its output has been read."""
        exited = _EXITED.fullmatch(self._socket.close_reason or "")
        return int(exited[1]) if exited else None

    async def read(self, timeout_s: float | None = None) -> bytes:
        """Waits for the next output, or raises `TimeoutError`. `b""` means the shell has exited."""
        try:
            return await asyncio.wait_for(self._socket.recv(decode=False), timeout_s)
        except ConnectionClosed as closed:
            if self.exit_code is None and not _closed_here(closed):
                raise _failure(closed) from None
            return b""

    async def write(self, keys: str | bytes) -> None:
        """Types the keys. A newline is Enter, and the byte 3 is Ctrl-C."""
        data = keys.encode() if isinstance(keys, str) else bytes(memoryview(keys))
        for start in range(0, len(data), _FRAME_BYTES):
            await self._send(data[start : start + _FRAME_BYTES])

    async def resize(self, cols: int, rows: int) -> None:
        await self._send(json.dumps({"type": "resize", "cols": cols, "rows": rows}))

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    @property
    def _socket(self) -> ClientConnection:
        if self._connection is None:
            raise KernelgateError("the terminal is not open: await it, or use `async with`")
        return self._connection

    async def _send(self, frame: str | bytes) -> None:
        try:
            await self._socket.send(frame)
        except ConnectionClosed as closed:
            raise _failure(closed) from None


def _closed_here(closed: ConnectionClosed) -> bool:
    normal = closed.sent is not None and closed.sent.code == CloseCode.NORMAL_CLOSURE
    return normal and not closed.rcvd_then_sent


def _failure(closed: ConnectionClosed) -> KernelgateError:
    if closed.rcvd is None and not _closed_here(closed):
        return Unreachable(f"the terminal's connection was lost: {closed}")
    reason = closed.rcvd and closed.rcvd.reason
    return KernelgateError("the terminal is closed" + (f": {reason}" if reason else ""))
