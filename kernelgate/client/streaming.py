"""Streams a cell's events as they happen, each exactly once, across dropped connections."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import AsyncGenerator
from typing import Any, Self

from pydantic import BaseModel
from websockets.exceptions import InvalidStatus, WebSocketException

from kernelgate.client import polling
from kernelgate.client.tools import with_definitions
from kernelgate.client.transport import Backoff, Transport, Unreachable, refusal
from kernelgate.errors import KernelgateError
from kernelgate.schemas.executions import Execution

_STABLE_S = 1
"""A connection that lasted this long was no failed attempt, even if the cell was silent."""


class Event(BaseModel):
    """One event of a session: a Jupyter iopub message's type and content, or `execution_done`."""

    seq: int
    execution_id: str | None
    type: str
    content: dict[str, Any]

    @property
    def text(self) -> str:
        """The text that was printed, if this is a `stream` event."""
        return str(self.content["text"]) if self.type == "stream" else ""


async def _stop(task: asyncio.Task[Execution]) -> None:
    """Cancels the task, and raises its error if it had already failed."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


class AsyncStream:
    """Iterates over the events of a cell or a command as they happen.

    The work is sent when iteration begins, and runs on if iteration is abandoned.
    """

    def __init__(
        self, transport: Transport, session_path: str, route: str, cell: dict[str, Any]
    ) -> None:
        self._route = route
        self._transport = transport
        self._path = session_path
        self._execution: Execution | None = None
        self._events = self._run(cell)

    @property
    def execution(self) -> Execution:
        """The execution, which is complete once the last event has been read."""
        if self._execution is None:
            raise KernelgateError("the cell has not been sent: iterate over the stream first")
        return self._execution

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()

    async def _run(self, cell: dict[str, Any]) -> AsyncGenerator[Event, None]:
        transport, after = self._transport, 0
        cell, toolbox = with_definitions(cell)
        # Under the caller's own key the cell may have run long ago.
        if not cell.get("idempotency_key"):
            after = json.loads(await transport.request("GET", self._path))["last_seq"]
        self._execution = await polling.submit(transport, Execution, self._route, cell, wait=False)
        async with contextlib.AsyncExitStack() as stack:
            if toolbox:
                serving = asyncio.create_task(toolbox.serve(transport, self._execution))
                stack.push_async_callback(_stop, serving)
            events = await stack.enter_async_context(contextlib.aclosing(self._follow(after)))
            async for event in events:
                if event.execution_id == self._execution.id:
                    if event.type == "execution_done":
                        self._execution = Execution.model_validate(event.content)
                    yield event
                    if event.type == "execution_done":
                        return
        self._execution = await polling.finish(transport, self._execution)

    async def _follow(self, after: int) -> AsyncGenerator[Event, None]:
        """Yields the session's events until the session ends, and reconnects when it must."""
        transport = self._transport
        backoff = Backoff(transport.retry_s)
        while True:
            opened_at = math.inf
            try:
                async with transport.socket(f"{self._path}/stream?after={after}") as socket:
                    opened_at = time.monotonic()
                    async for frame in socket:
                        event = Event.model_validate_json(frame)
                        after, backoff = event.seq, Backoff(transport.retry_s)
                        yield event
                        if event.type == "session_ended":
                            return
                dropped = "it was closed"
            except InvalidStatus as error:
                response = error.response
                await backoff.wait(refusal(response.status_code, bytes(response.body or b"")))
                continue
            except (OSError, EOFError, WebSocketException) as error:
                dropped = repr(error)
            if time.monotonic() - opened_at > _STABLE_S:
                backoff = Backoff(transport.retry_s)
            await backoff.wait(Unreachable(f"no stream from {transport.url}: {dropped}"))
