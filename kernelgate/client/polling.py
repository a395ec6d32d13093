"""Starts work on the server so that it runs at most once, and waits for its end."""

import asyncio
import time
import uuid
from typing import Any, TypeVar

from kernelgate.client.transport import Transport
from kernelgate.schemas.executions import UNFINISHED, Execution
from kernelgate.schemas.runs import Run

Work = TypeVar("Work", bound=Execution | Run)

WAIT_S = 25
"""How long the server is asked to hold a request while the work is unfinished."""
_LEAST_POLL_S = 0.2


async def submit(
    transport: Transport, model: type[Work], path: str, body: dict[str, Any], *, wait: bool = True
) -> Work:
    """Posts the work under an idempotency key, which makes it safe to send the request again."""
    key = body.get("idempotency_key") or uuid.uuid4().hex
    body = {**body, "idempotency_key": key, "wait_s": WAIT_S if wait else 0}
    return await transport.send(model, "POST", path, body)


async def poll(transport: Transport, model: type[Work], path: str, **query: Any) -> Work:
    """Reads the work at `path` until it has ended."""
    while True:
        asked_at = time.monotonic()
        work = await transport.get(model, path, wait_s=WAIT_S, **query)
        if work.status not in UNFINISHED:
            return work
        await asyncio.sleep(asked_at + _LEAST_POLL_S - time.monotonic())


async def finish(transport: Transport, work: Work, collection: str = "/v1/executions") -> Work:
    """Returns submitted work once it has ended. `collection` is the route that has it by id."""
    if work.status not in UNFINISHED:
        return work
    return await poll(transport, type(work), f"{collection}/{work.id}")
