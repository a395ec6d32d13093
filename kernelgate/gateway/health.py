"""`/healthz`, which answers 200 only while code can run."""

import asyncio
import time

from kernelgate.errors import StorageError, Unavailable
from kernelgate.gateway.base import Handler
from kernelgate.schemas.records import Record
from kernelgate.service.interface import Service

_PROBLEMS = {
    "draining": "the server is shutting down",
    "no_worker": "no worker is alive, so no code can run",
    "no_sandbox": "sandboxes do not start, so no code can run. The log says why",
}
_COMMIT_DEADLINE_S = 3
_TRUSTED_S = 1
"""How long a probe's result is reused, since the route needs no key and may be flooded."""


class CommitProbe:
    """Checks that the store commits, with at most one write under way."""

    def __init__(self) -> None:
        self._commit: asyncio.Task[bool] | None = None
        self._began = 0.0

    async def commits(self, service: Service) -> bool:
        now = time.monotonic()
        if self._commit is None or (self._commit.done() and now - self._began > _TRUSTED_S):
            self._commit, self._began = asyncio.create_task(self._write(service)), now
        commit = self._commit
        await asyncio.wait([commit], timeout=max(self._began + _COMMIT_DEADLINE_S - now, 0))
        return commit.done() and commit.result()

    async def _write(self, service: Service) -> bool:
        now = time.time()
        try:
            await service.records.put(
                Record(kind="health", name="probe", value=str(now), expires_at=now)
            )
        except StorageError:
            return False
        return True


class Healthz(Handler):
    """Answers `/healthz`. It checks no Host, since probes use whichever name they know."""

    route_label = "/healthz"

    def initialize(self, probe: CommitProbe) -> None:
        self._probe = probe

    async def get(self) -> None:
        if not await self._probe.commits(self.gateway.service):
            raise Unavailable("the database does not commit, so no code can run")
        health = await self.gateway.service.health()
        if health.status != "ok":
            raise Unavailable(_PROBLEMS[health.status])
        self.reply(health)
