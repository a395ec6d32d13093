"""Hands out sandboxes for runs. The runner knows no language, so they all use the same pools."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from kernelgate.errors import KernelgateError, SandboxError
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.kernels.pool import Pool
from kernelgate.runs.program import shared_spec_for, spec_for
from kernelgate.runs.runner import IDLE_MB, Runner
from kernelgate.runs.shared_runner import SharedRunner
from kernelgate.runs.tenancies import Tenancies
from kernelgate.runs.toolchains import Toolchains
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Spec
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store.blobs import require_room
from kernelgate.tasks import Tasks

_SIZE = IDLE_MB << 20
_MOST_SPARES = 2
"""A shared sandbox lasts for many runs, so few are needed to hide their starts."""

log = logging.getLogger(__name__)


@dataclass
class _Stock:
    """For the usual limits, under the profiles of one confinement."""

    profile: Profile
    pool: Pool[Runner] | None = None
    template: Snapshot | None = None
    prepared: bool = False
    spares: Pool[SharedRunner] | None = None
    """Shared sandboxes that belong to no key yet."""


@dataclass
class Loan:
    runner: Runner
    reusable: bool = False
    """For the borrower to set, if the run went well enough for another to follow it."""


class Runners:
    def __init__(
        self, settings: Settings, jail: Jail, capacity: Capacity, toolchains: Toolchains
    ) -> None:
        self._settings = settings
        self._jail = jail
        self._capacity = capacity
        self._toolchains = toolchains
        self._usual = spec_for(settings.runs, settings.runs.limits.default)
        self._usual_shared = self._shared_spec(settings.runs.limits.default)
        self._stocks = {p.confinement: _Stock(p) for p in jail.profiles.distinct()}
        self._tenancies = Tenancies(settings.runs.shared)
        self._tasks = Tasks()
        self._stopping = Tasks()
        self._closed = False
        # First, since nothing is cheaper to give up or to replace.
        capacity.evictors.insert(0, self._give_up_one)

    def open(self, languages: Languages) -> None:
        """Unless `pool.languages` names one that can be run, the pool waits for the first run."""
        named, known = self._settings.pool.languages, list(languages)
        wanted = known if named is None else [Languages.find(name, known) for name in named]
        if any(language in self._toolchains.languages for language in wanted):
            usual = self._jail.profiles.usual
            prepare = self._prepare_spares if usual.shares_runs else self._prepare
            prepare(self._stocks[usual.confinement])

    async def close(self) -> None:
        """Sandboxes that are asked for afterwards are started on demand, and not kept."""
        self._closed = True
        await self._tasks.cancel()
        pools = self._pools()
        for stock in self._stocks.values():
            stock.pool = stock.spares = None
        for pool in pools:
            await pool.close()
        await self._tenancies.close()

    def warm(self) -> int:
        return sum(map(len, self._pools())) + len(self._tenancies)

    @contextlib.asynccontextmanager
    async def lend(self, key_id: str, limits: Limits, name: str | None) -> AsyncIterator[Loan]:
        """A sandbox that has run no user code or, if the profile `name` shares, only this key's."""
        began, profile = time.monotonic(), self._jail.profiles.get(name)
        stock = self._stocks[profile.confinement]
        if profile.shares_runs:
            spec = self._shared_spec(limits)
            kind = profile.confinement, spec
            kept = await self._tenancies.claim(key_id, kind)
            loan = Loan(kept or await self._fresh_shared(stock, spec))
        else:
            loan = Loan(await self._fresh(stock, spec_for(self._settings.runs, limits)))
        log.debug("claimed a sandbox for a run in %.2f ms", 1000 * (time.monotonic() - began))
        try:
            yield loan
        finally:
            if loan.reusable and isinstance(loan.runner, SharedRunner):
                self._tenancies.keep(key_id, kind, loan.runner)
            else:
                self._stopping.start(loan.runner.stop())

    async def _fresh(self, stock: _Stock, spec: Spec) -> Runner:
        if spec == self._usual:
            self._prepare(stock)
            if stock.pool is not None and (runner := stock.pool.claim()):
                return runner
        return await self._start(stock, spec)

    async def _fresh_shared(self, stock: _Stock, spec: Spec) -> SharedRunner:
        if spec == self._usual_shared:
            self._prepare_spares(stock)
            if stock.spares is not None and (runner := stock.spares.claim()):
                return runner
        return await self._boot_shared(stock, spec)

    def _shared_spec(self, limits: Limits) -> Spec:
        return shared_spec_for(self._settings.runs, limits, self._toolchains.prestarted())

    def _prepare_spares(self, stock: _Stock) -> None:
        if stock.spares is None and not self._closed:
            bounds, usual = self._settings.pool, self._jail.profiles.usual
            stock.spares = Pool(
                lambda: self._boot_shared(stock, self._usual_shared, background=True),
                self._has_room,
                bounds.min if stock.profile is usual and usual.shares_runs else 0,
                min(bounds.max, _MOST_SPARES),
            )

    async def _boot_shared(
        self, stock: _Stock, spec: Spec, *, background: bool = False
    ) -> SharedRunner:
        """Never from a template, whose hash seed and address layout all keys would then share."""
        async with self._capacity.place(_SIZE):
            return await SharedRunner.start(
                self._jail, spec, profile=stock.profile, background=background
            )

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
        bounds, usual = self._settings.pool, self._jail.profiles.usual
        stock.pool = Pool(
            lambda: self._start(stock, self._usual, background=True),
            self._has_room,
            bounds.min if stock.profile is usual and not usual.shares_runs else 0,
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

    def _pools(self) -> list[Pool[Runner] | Pool[SharedRunner]]:
        both = ((stock.pool, stock.spares) for stock in self._stocks.values())
        return [pool for pools in both for pool in pools if pool is not None]

    async def _give_up_one(self) -> bool:
        pools = self._pools()
        if pools and await max(pools, key=len).shrink():
            return True
        return await self._tenancies.shrink()
