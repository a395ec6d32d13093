"""Knows whether sandboxes start on this host."""

import asyncio
import logging

from kernelgate.errors import KernelgateError
from kernelgate.sandbox import checks
from kernelgate.sandbox.jail import Jail
from kernelgate.tasks import Tasks

_RETRY_S = 2

log = logging.getLogger(__name__)


class JailHealth:
    """One kernel that fails may be its language's fault, so a bare sandbox decides."""

    def __init__(self, jail: Jail, tasks: Tasks) -> None:
        self.works = True
        self._jail = jail
        self._tasks = tasks
        self._checking: asyncio.Task[None] | None = None

    def suspect(self) -> None:
        """A start has failed. Tries until one works, since an unhealthy host gets no requests."""
        if self._checking is None or self._checking.done():
            self._checking = self._tasks.start(self._check())

    async def _check(self) -> None:
        while True:
            try:
                await checks.start_one(self._jail)
            except KernelgateError as error:
                if self.works:
                    log.error("sandboxes do not start: %s", error)
                self.works = False
                await asyncio.sleep(_RETRY_S)
            else:
                self.works = True
                return
