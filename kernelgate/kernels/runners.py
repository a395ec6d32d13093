"""Hands out sandboxes for runs. The runner knows no language, so one warm pool serves them all."""

import asyncio
import logging

from kernelgate.errors import KernelgateError, SandboxError
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.kernels.pool import Pool
from kernelgate.kernels.program import spec_for
from kernelgate.kernels.runner import IDLE_MB, Runner
from kernelgate.kernels.toolchains import Toolchains
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.sandbox import Spec
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store.blobs import require_room
from kernelgate.tasks import Tasks

_SIZE = IDLE_MB << 20

log = logging.getLogger(__name__)


class Runners:
    def __init__(self, settings: Settings, jail: Jail, capacity: Capacity) -> None:
        self._settings = settings
        self._jail = jail
        self._capacity = capacity
        self._usual = spec_for(settings.runs, settings.runs.limits.default)
        self._pool: Pool[Runner] | None = None
        self._template: Snapshot | None = None
        self._tasks = Tasks()
        self._prepared = False
        # First, since nothing is cheaper to give up or to replace.
        capacity.reliefs.insert(0, self._give_up_one)

    def open(self, languages: Languages, toolchains: Toolchains) -> None:
        """Unless `pool.languages` names one that can be run, the pool waits for the first run."""
        named, known = self._settings.pool.languages, list(languages)
        wanted = known if named is None else [Languages.find(name, known) for name in named]
        if any(language in toolchains.languages for language in wanted):
            self._prepare()

    async def close(self) -> None:
        """Sandboxes that are asked for afterwards are started on demand."""
        self._prepared = True
        await self._tasks.cancel()
        pool, self._pool = self._pool, None
        if pool is not None:
            await pool.close()

    def warm(self) -> int:
        return len(self._pool or ())

    async def fresh(self, limits: Limits, profile: str | None = None) -> Runner:
        """A sandbox that has run no user code."""
        spec = spec_for(self._settings.runs, limits)
        if spec == self._usual:
            self._prepare()
            if self._pool is not None and (runner := self._pool.claim()):
                return runner
        return await self._start(spec)

    def _prepare(self) -> None:
        if not self._prepared:
            self._prepared = True
            self._tasks.start(self._build())

    async def _build(self) -> None:
        """Runs boot cold meanwhile, and for good if there can be no template."""
        try:
            if self._settings.checkpoints.enabled:
                while not self._has_room():  # noqa: ASYNC110
                    await asyncio.sleep(1)
                self._template = await self._save_template()
        except (KernelgateError, OSError) as error:
            log.warning("no template for runs, so their sandboxes boot cold: %s", error)
        bounds = self._settings.pool
        self._pool = Pool(
            lambda: self._start(self._usual, background=True),
            self._has_room,
            bounds.min,
            bounds.max,
        )

    async def _save_template(self) -> Snapshot:
        """Restoring it takes about half the CPU time of a boot. It goes with the jail's scratch."""
        require_room(self._jail.scratch, 2 * _SIZE)
        runner, directory = await self._start(self._usual), self._jail.scratch_path()
        sandbox = runner.link.sandbox
        try:
            # The runner sends nothing unasked, so no frame is under way.
            await sandbox.checkpoint(directory)
        finally:
            await runner.stop()
        return Snapshot(directory, sandbox.runtime, sandbox.spec)

    def _has_room(self) -> bool:
        """For twice its size, so that a spare sandbox is not what pushes a session to disk."""
        return self._capacity.has_room(2 * _SIZE, sandboxes=2)

    async def _start(self, spec: Spec, *, background: bool = False) -> Runner:
        async with self._capacity.place(_SIZE):
            if self._template and spec == self._usual:
                try:
                    return await Runner.start(
                        self._jail, spec, self._template, background=background
                    )
                except SandboxError as error:
                    log.warning("a template did not restore, so a run boots cold: %s", error)
            return await Runner.start(self._jail, spec, background=background)

    async def _give_up_one(self) -> bool:
        return self._pool is not None and await self._pool.shrink()
