"""Sends a cell or a try so that it runs at most once, and waits for its end."""

import asyncio
import time
import uuid
from typing import Any, Literal, TypedDict, TypeVar

from kernelgate.client.tools import Functions
from kernelgate.client.transport import Transport
from kernelgate.schemas.executions import UNFINISHED, Execution
from kernelgate.schemas.tries import Try

E = TypeVar("E", bound=Execution)

ROUTE = "/v1/execute"
WAIT_S = 25
_LEAST_POLL_S = 0.2


class CellOptions(TypedDict, total=False):
    timeout_s: float | None
    """Replaces the session's time limit."""
    snippet: str | None
    """Cells with one name form one history."""
    checkpoint: bool
    """Make the version restorable before returning."""
    atomic: bool
    """Unless the cell ends `ok`, variables and files return to what they were before it."""
    idempotency_key: str | None
    """A repeat gives the first execution. By default, each call makes a key of its own."""
    tools: Functions | None
    """Functions that run here when the cell calls `tools.NAME(key=value)`."""
    tool_timeout_s: float | None
    """How long the cell waits for each call."""


class TryOptions(TypedDict, total=False):
    check: str | None
    """Runs after a candidate that ends `ok`, and must end in a true value or an assertion."""
    version: int | None
    """Where the candidates start. By default, the present state."""
    keep: Literal["first_ok", "none"]
    """By default the session goes on from the first candidate that passes."""
    timeout_s: float | None
    """For each candidate, and each check."""
    snippet: str | None
    """The name of every attempt's version."""
    idempotency_key: str | None
    """A repeat gives the first try. By default, each call makes a key of its own."""


async def send(
    transport: Transport, cell: dict[str, Any], wait_s: float, route: str = ROUTE
) -> Execution:
    # An older server refuses a field that it does not know, even if it is false.
    body = _repeatable({**cell, "atomic": cell.get("atomic") or None}, wait_s)
    return Execution.model_validate_json(await transport.request("POST", route, body=body))


async def send_try(transport: Transport, session_path: str, request: dict[str, Any]) -> Try:
    body = _repeatable(request, WAIT_S)
    return Try.model_validate_json(
        await transport.request("POST", f"{session_path}/try", body=body)
    )


async def finish(transport: Transport, execution: E) -> E:
    while execution.status in UNFINISHED:
        asked_at = time.monotonic()
        path = f"/v1/executions/{execution.id}"
        reply = await transport.request("GET", path, query={"wait_s": WAIT_S})
        execution = type(execution).model_validate_json(reply)
        if execution.status in UNFINISHED:
            await asyncio.sleep(asked_at + _LEAST_POLL_S - time.monotonic())
    return execution


def _repeatable(body: dict[str, Any], wait_s: float) -> dict[str, Any]:
    key = body.get("idempotency_key") or uuid.uuid4().hex
    return {**body, "idempotency_key": key, "wait_s": wait_s}
