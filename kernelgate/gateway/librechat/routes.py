"""The routes of LibreChat's API, and the handler that answers them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from tornado import routing

from kernelgate.errors import Refusal
from kernelgate.gateway.base import Gateway
from kernelgate.gateway.dispatch import Dispatcher
from kernelgate.gateway.librechat import files, programmatic, programs
from kernelgate.gateway.librechat.callers import Authenticator
from kernelgate.gateway.librechat.storage import FileStorage
from kernelgate.schemas.sessions import Caller

ROUTES = [*programs.routes, *programmatic.routes, *files.routes]


class LibreChatHandler(Dispatcher):
    """Also takes LibreChat's JWTs, and reports a rate limit in the form that LibreChat retries."""

    async def identify(self) -> Caller:
        return await self.admit(
            await self.gateway.component(Authenticator).identify(self.request.headers)
        )

    def refusal_body(self, refusal: Refusal) -> dict[str, Any]:
        body: dict[str, Any] = refusal.body()
        if refusal.status != 429:
            return body
        wait_s = refusal.retry_after_s
        return {**body["error"], "error": "rate_limited", "retry_after_seconds": wait_s}


@contextlib.asynccontextmanager
async def open_routes(gateway: Gateway) -> AsyncIterator[list[routing.URLSpec]]:
    service, settings = gateway.service, gateway.settings.librechat
    gateway.components[Authenticator] = Authenticator(service.access, settings.signers)
    storage = gateway.components[FileStorage] = FileStorage(service, settings.retention_s)
    purging = asyncio.create_task(storage.keep_purging())
    try:
        yield LibreChatHandler.rules(ROUTES)
    finally:
        purging.cancel()
