"""Builds the request for a one-shot run, and waits for the run's end."""

import asyncio
import base64
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelgate.client import polling
from kernelgate.client.options import Content, RunOptions
from kernelgate.client.transport import Transport
from kernelgate.errors import InvalidField
from kernelgate.schemas.runs import Run

ROUTE = "/v1/runs"


async def run(transport: Transport, code: str, language: str | None, options: RunOptions) -> Run:
    body: dict[str, Any] = {"code": code, "language": language, **options}
    if (files := options.get("files")) is not None:
        if not isinstance(files, Mapping):
            raise InvalidField("files", "must be a mapping of paths to contents")
        body["files"] = [await _file(path, content) for path, content in files.items()]
    if (cases := options.get("cases")) is not None:
        body["cases"] = [dict(case) for case in cases]
    return await polling.finish(transport, await polling.submit(transport, Run, ROUTE, body), ROUTE)


async def _file(path: str, content: Content) -> dict[str, str]:
    if isinstance(content, str):
        return {"path": path, "content": content}
    if isinstance(content, os.PathLike):
        content = await asyncio.to_thread(Path(content).read_bytes)
    return {"path": path, "content_base64": base64.b64encode(content).decode()}
