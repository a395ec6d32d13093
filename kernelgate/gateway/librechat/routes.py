"""Puts the routes under LibreChat's way of proving who calls, and of being told to wait."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from tornado import routing

from kernelgate.errors import Refusal
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.dispatch import Dispatcher
from kernelgate.gateway.librechat import files, programmatic, programs
from kernelgate.gateway.librechat.callers import Callers
from kernelgate.gateway.librechat.storage import Storage
from kernelgate.schemas.sessions import Caller

ROUTES = [*programs.routes, *programmatic.routes, *files.routes]


class LibreChatHandler(Dispatcher):
    """Also takes LibreChat's JWTs, and reports a rate limit in the form that LibreChat retries."""

    async def identify(self) -> Caller:
        return await self.admit(await self.gateway.part(Callers).identify(self.request.headers))

    def refusal_body(self, refusal: Refusal) -> dict[str, Any]:
        body: dict[str, Any] = refusal.body()
        if refusal.status != 429:
            return body
        wait_s = refusal.retry_after_s
        return {**body["error"], "error": "rate_limited", "retry_after_seconds": wait_s}


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    service, settings = gateway.service, gateway.settings.librechat
    gateway.parts[Callers] = Callers(service.access, settings.signers)
    storage = gateway.parts[Storage] = Storage(service, settings.retention_s)
    purging = asyncio.create_task(storage.keep_purging())
    try:
        yield LibreChatHandler.rules(ROUTES)
    finally:
        purging.cancel()
