"""Keeps, for an API key that sends many runs, a template whose interpreter has started.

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
class KeyTemplate:
    """One key's template, and the warm pool of its clones."""

    snapshot: Snapshot
    pool: Pool[Runner]


class KeyTemplates:
    """Keeps a template for each busy owner. An owner is a key under one profile's confinement."""

    def __init__(self, settings: TemplateSettings) -> None:
        self._settings = settings
        self._templates: dict[Hashable, KeyTemplate | None] = {}
        """The template of each owner. It is None while it is being made, or if that failed."""
        self._runs = collections.Counter[Hashable]()
        self._counted_since = time.monotonic()
        self._tasks = Tasks()

    def pools(self) -> list[Pool[Runner]]:
        return [template.pool for template in self._templates.values() if template]

    def get(
        self, owner: Hashable, make: Callable[[], Awaitable[KeyTemplate]]
    ) -> KeyTemplate | None:
        """Counts a run, and returns the owner's template if it has one.

        Once the owner has sent enough runs, `make` is called in the background, for later ones.
        """
        if owner in self._templates:
            return self._templates[owner]
        if time.monotonic() > self._counted_since + _WINDOW_S:
            self._runs.clear()
            self._counted_since = time.monotonic()
        self._runs[owner] += 1
        busy = self._runs[owner] >= self._settings.after_runs
        if busy and len(self._templates) < self._settings.max_keys:
            del self._runs[owner]
            self._templates[owner] = None
            self._tasks.start(self._keep(owner, make))
        return None

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _keep(self, owner: Hashable, make: Callable[[], Awaitable[KeyTemplate]]) -> None:
        """Makes the owner's template, and deletes it when its lifetime is over."""
        try:
            try:
                self._templates[owner] = await make()
            except (KernelgateError, OSError) as error:
                log.warning("a key's runs get no template of their own: %s", error)
            await asyncio.sleep(self._settings.lifetime_s)
        finally:
            if template := self._templates.pop(owner):
                await template.pool.close()
                await asyncio.to_thread(shutil.rmtree, template.snapshot.directory, True)
