"""Hands out sandboxes for runs. The runner knows no language, so they all share its pools."""

import asyncio
import logging
from dataclasses import dataclass

from kernelgate.errors import KernelgateError, SandboxError
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.kernels.pool import Pool
from kernelgate.kernels.program import spec_for
from kernelgate.kernels.runner import IDLE_MB, Runner
from kernelgate.kernels.toolchains import Toolchains
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Spec
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store.blobs import require_room
from kernelgate.tasks import Tasks

_SIZE = IDLE_MB << 20

log = logging.getLogger(__name__)


@dataclass
class _Stock:
    """For the usual limits, under the profiles of one confinement."""

    profile: Profile
    pool: Pool[Runner] | None = None
    template: Snapshot | None = None
    prepared: bool = False


class Runners:
    def __init__(self, settings: Settings, jail: Jail, capacity: Capacity) -> None:
        self._settings = settings
        self._jail = jail
        self._capacity = capacity
        self._usual = spec_for(settings.runs, settings.runs.limits.default)
        self._stocks = {p.confinement: _Stock(p) for p in jail.profiles.distinct()}
        self._tasks = Tasks()
        self._closed = False
        # First, since nothing is cheaper to give up or to replace.
        capacity.reliefs.insert(0, self._give_up_one)

    def open(self, languages: Languages, toolchains: Toolchains) -> None:
        """Unless `pool.languages` names one that can be run, the pool waits for the first run."""
        named, known = self._settings.pool.languages, list(languages)
        wanted = known if named is None else [Languages.find(name, known) for name in named]
        if any(language in toolchains.languages for language in wanted):
            self._prepare(self._stocks[self._jail.profiles.usual.confinement])

    async def close(self) -> None:
        """Sandboxes that are asked for afterwards are started on demand."""
        self._closed = True
        await self._tasks.cancel()
        for stock in self._stocks.values():
            pool, stock.pool = stock.pool, None
            if pool is not None:
                await pool.close()

    def warm(self) -> int:
        return sum(len(stock.pool or ()) for stock in self._stocks.values())

    async def fresh(self, limits: Limits, profile: str | None = None) -> Runner:
        """A sandbox that has run no user code."""
        spec = spec_for(self._settings.runs, limits)
        stock = self._stocks[self._jail.profiles.get(profile).confinement]
        if spec == self._usual:
            self._prepare(stock)
            if stock.pool is not None and (runner := stock.pool.claim()):
                return runner
        return await self._start(stock, spec)

    def _prepare(self, stock: _Stock) -> None:
        if not stock.prepared and not self._closed:
            stock.prepared = True
            self._tasks.start(self._build(stock))

    async def _build(self, stock: _Stock) -> None:
        """Runs boot cold meanwhile, and for good if there can be no template."""
        try:
            if self._settings.checkpoints.enabled:
                while not self._has_room():  # noqa: ASYNC110
                    await asyncio.sleep(1)
                stock.template = await self._save_template(stock)
        except (KernelgateError, OSError) as error:
            log.warning("no template for runs, so their sandboxes boot cold: %s", error)
        bounds = self._settings.pool
        stock.pool = Pool(
            lambda: self._start(stock, self._usual, background=True),
            self._has_room,
            bounds.min if stock.profile is self._jail.profiles.usual else 0,
            bounds.max,
        )

    async def _save_template(self, stock: _Stock) -> Snapshot:
        """Restoring it takes about half the CPU time of a boot. It goes with the jail's scratch."""
        require_room(self._jail.scratch, 2 * _SIZE)
        runner, directory = await self._start(stock, self._usual), self._jail.scratch_path()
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

    async def _start(self, stock: _Stock, spec: Spec, *, background: bool = False) -> Runner:
        async with self._capacity.place(_SIZE):
            if stock.template and spec == self._usual:
                try:
                    return await Runner.start(
                        self._jail,
                        spec,
                        stock.template,
                        profile=stock.profile,
                        background=background,
                    )
                except SandboxError as error:
                    log.warning("a template did not restore, so a run boots cold: %s", error)
            return await Runner.start(
                self._jail, spec, profile=stock.profile, background=background
            )

    async def _give_up_one(self) -> bool:
        pools = [stock.pool for stock in self._stocks.values() if stock.pool]
        return bool(pools) and await max(pools, key=len).shrink()
