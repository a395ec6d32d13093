"""Tracks whether sandboxes start on this host, for the health check."""

import asyncio
import logging

from kernelgate.errors import KernelgateError
from kernelgate.sandbox import checks
from kernelgate.sandbox.jail import Jail
from kernelgate.tasks import Tasks

_RETRY_S = 2

log = logging.getLogger(__name__)


class JailHealth:
    """Holds in `works` whether a bare sandbox starts. A kernel could fail for its own reasons."""

    def __init__(self, jail: Jail, tasks: Tasks) -> None:
        self.works = True
        self._jail = jail
        self._tasks = tasks
        self._checking: asyncio.Task[None] | None = None

    def recheck(self) -> None:
        """Tries a bare sandbox after a failed start, and again and again until one works.

        It retries by itself, since an unhealthy host gets no requests that would show its recovery.
        """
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
