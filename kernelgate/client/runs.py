"""Sends a one-shot run so that it runs at most once, and waits for its end."""

import asyncio
import base64
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote

from kernelgate.client.cells import WAIT_S
from kernelgate.client.transport import Transport
from kernelgate.errors import InvalidField
from kernelgate.schemas.executions import UNFINISHED
from kernelgate.schemas.runs import Case, Run

_LEAST_POLL_S = 0.2


class RunOptions(TypedDict, total=False):
    stdin: str | None
    args: Sequence[str] | None
    files: Mapping[str, bytes | str | os.PathLike[str]] | None
    """By path beside the source: bytes, text, or a local file to read."""
    cases: Sequence[Case | Mapping[str, Any]] | None
    """Each has `stdin`, and may have `args` and `expected_stdout`."""
    limits: Mapping[str, float] | None
    idempotency_key: str | None
    """A repeat gives the first run. By default, each call makes a key of its own."""


async def run(transport: Transport, code: str, language: str | None, options: RunOptions) -> Run:
    body: dict[str, Any] = {"code": code, "language": language, **options, "wait_s": WAIT_S}
    body["idempotency_key"] = options.get("idempotency_key") or uuid.uuid4().hex
    if (files := options.get("files")) is not None:
        if not isinstance(files, Mapping):
            raise InvalidField("files", "must be a mapping of paths to contents")
        body["files"] = [await _file(path, content) for path, content in files.items()]
    if (cases := options.get("cases")) is not None:
        body["cases"] = [dict(case) for case in cases]
    sent = Run.model_validate_json(await transport.request("POST", "/v1/runs", body=body))
    return await finish(transport, sent.id) if sent.status in UNFINISHED else sent


async def finish(transport: Transport, run_id: str) -> Run:
    path = f"/v1/runs/{quote(run_id, safe='')}"
    while True:
        asked_at = time.monotonic()
        now = Run.model_validate_json(
            await transport.request("GET", path, query={"wait_s": WAIT_S})
        )
        if now.status not in UNFINISHED:
            return now
        await asyncio.sleep(asked_at + _LEAST_POLL_S - time.monotonic())


async def _file(path: str, content: bytes | str | os.PathLike[str]) -> dict[str, str]:
    if isinstance(content, str):
        return {"path": path, "content": content}
    if isinstance(content, os.PathLike):
        content = await asyncio.to_thread(Path(content).read_bytes)
    return {"path": path, "content_base64": base64.b64encode(content).decode()}
