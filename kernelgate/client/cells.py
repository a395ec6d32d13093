"""Sends a cell so that it runs at most once, and waits for its end."""

import asyncio
import time
import uuid
from typing import Any, TypedDict

from kernelgate.client.transport import Transport
from kernelgate.schemas.executions import UNFINISHED, Execution

WAIT_S = 25
_LEAST_POLL_S = 0.2


class CellOptions(TypedDict, total=False):
    timeout_s: float | None
    """Replaces the session's time limit."""
    snippet: str | None
    """Cells with one name form one history."""
    checkpoint: bool
    """Make the version restorable before returning."""
    idempotency_key: str | None
    """A repeat gives the first execution. By default, each call makes a key of its own."""


async def send(transport: Transport, cell: dict[str, Any], wait_s: float) -> Execution:
    key = cell.get("idempotency_key") or uuid.uuid4().hex
    body = {**cell, "idempotency_key": key, "wait_s": wait_s}
    return Execution.model_validate_json(await transport.request("POST", "/v1/execute", body=body))


async def finish(transport: Transport, execution: Execution) -> Execution:
    while execution.status in UNFINISHED:
        asked_at = time.monotonic()
        path = f"/v1/executions/{execution.id}"
        reply = await transport.request("GET", path, query={"wait_s": WAIT_S})
        execution = Execution.model_validate_json(reply)
        if execution.status in UNFINISHED:
            await asyncio.sleep(asked_at + _LEAST_POLL_S - time.monotonic())
    return execution
