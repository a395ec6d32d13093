"""Puts the routes under LibreChat's way of proving who calls, and of being told to wait."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel
from tornado import routing, web

from kernelgate.gateway import dispatch
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.librechat import files, programmatic, programs
from kernelgate.gateway.librechat.callers import Callers
from kernelgate.gateway.librechat.storage import Storage
from kernelgate.schemas.sessions import Caller

OPERATIONS = [*programs.operations, *programmatic.operations, *files.operations]


class Dispatcher(dispatch.Dispatcher):
    async def _caller(self) -> Caller:
        return await self.admit(await self.gateway.part(Callers).identify(self.request.headers))

    def reply(self, body: BaseModel | dict[str, Any], status: int = 200) -> None:
        if status == 429 and isinstance(body, dict):
            wait_s = int(self._headers["Retry-After"])
            body = {**body["error"], "error": "rate_limited", "retry_after_seconds": wait_s}
        super().reply(body, status)


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    service, settings = gateway.service, gateway.settings.librechat
    gateway.parts[Callers] = Callers(service.access, settings.signers)
    storage = gateway.parts[Storage] = Storage(service, settings.retention_s)
    purging = asyncio.create_task(storage.keep_purging())
    try:
        yield [web.url(r.regex, Dispatcher, r.kwargs) for r in dispatch.rules(OPERATIONS)]
    finally:
        purging.cancel()
