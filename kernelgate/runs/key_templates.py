"""For a key that sends many runs, a template in which the interpreter has already started.

Its clones share that interpreter's hash seed and address layout. So no two keys have the same
template, and a key's is replaced from time to time.
"""

import asyncio
import collections
import logging
import shutil
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from kernelgate.errors import KernelgateError
from kernelgate.kernels.pool import Pool
from kernelgate.runs.runner import Runner
from kernelgate.sandbox.jail import Snapshot
from kernelgate.settings.runs import TemplateSettings
from kernelgate.tasks import Tasks

_WINDOW_S = 60

log = logging.getLogger(__name__)


@dataclass
class Supply:
    snapshot: Snapshot
    pool: Pool[Runner]


class KeyTemplates:
    """An owner is a key, under one confinement."""

    def __init__(self, settings: TemplateSettings) -> None:
        self._settings = settings
        self._supplies: dict[Hashable, Supply | None] = {}
        """None while it is being made, or if that failed."""
        self._runs = collections.Counter[Hashable]()
        self._counted_since = time.monotonic()
        self._tasks = Tasks()

    def pools(self) -> list[Pool[Runner]]:
        return [supply.pool for supply in self._supplies.values() if supply]

    def get(self, owner: Hashable, make: Callable[[], Awaitable[Supply]]) -> Supply | None:
        """Counts a run. Once the owner has sent enough of them, `make` is called for later ones."""
        if owner in self._supplies:
            return self._supplies[owner]
        if time.monotonic() > self._counted_since + _WINDOW_S:
            self._runs.clear()
            self._counted_since = time.monotonic()
        self._runs[owner] += 1
        busy = self._runs[owner] >= self._settings.after_runs
        if busy and len(self._supplies) < self._settings.max_keys:
            del self._runs[owner]
            self._supplies[owner] = None
            self._tasks.start(self._keep(owner, make))
        return None

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _keep(self, owner: Hashable, make: Callable[[], Awaitable[Supply]]) -> None:
        try:
            try:
                self._supplies[owner] = await make()
            except (KernelgateError, OSError) as error:
                log.warning("a key's runs get no template of their own: %s", error)
            await asyncio.sleep(self._settings.lifetime_s)
        finally:
            if supply := self._supplies.pop(owner):
                await supply.pool.close()
                await asyncio.to_thread(shutil.rmtree, supply.snapshot.directory, True)
