"""Hands out sandboxes for runs. A sandbox suits any language, so all use the same pools."""

import asyncio
import contextlib
import logging
import shutil
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from kernelgate.errors import KernelgateError, SandboxError
from kernelgate.fairness import current_key
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.languages import Languages
from kernelgate.kernels.pool import Pool
from kernelgate.runs.key_templates import KeyTemplate, KeyTemplates
from kernelgate.runs.program import Program, shared_spec_for, spec_for
from kernelgate.runs.runner import IDLE_MB, Checkout, Runner
from kernelgate.runs.shared_runner import SharedRunner
from kernelgate.runs.shared_sandboxes import SharedSandboxes
from kernelgate.runs.toolchains import Toolchain, Toolchains
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Owner, Spec
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store.blobs import require_room
from kernelgate.tasks import Tasks

_SIZE = IDLE_MB << 20
_MOST_SPARES = 2
"""A shared sandbox lasts for many runs, so few are needed to hide their starts."""

log = logging.getLogger(__name__)


@dataclass
class _PoolGroup:
    """The template and warm pools for runs with the usual limits, under one confinement."""

    profile: Profile
    pool: Pool[Runner] | None = None
    template: Snapshot | None = None
    prepared: bool = False
    spares: Pool[SharedRunner] | None = None
    """Shared sandboxes that belong to no key yet."""


class RunnerPool:
    """Finds a run the sandbox that is quickest to get, among those that its profile allows.

    That is an idle shared sandbox of the same key, a warm one from a pool, a clone of a template,
    or else a cold boot. No sandbox that has run one key's code is given to another.
    """

    def __init__(
        self, settings: Settings, jail: Jail, capacity: Capacity, toolchains: Toolchains
    ) -> None:
        self._settings = settings
        self._jail = jail
        self._capacity = capacity
        self._toolchains = toolchains
        self._usual = spec_for(settings.runs, settings.runs.limits.default)
        self._usual_shared = self._shared_spec(settings.runs.limits.default)
        self._groups = {p.confinement: _PoolGroup(p) for p in jail.profiles.distinct()}
        self._shared = SharedSandboxes(settings.runs.shared)
        self._key_templates = KeyTemplates(settings.runs.templates)
        self._tasks = Tasks()
        self._stopping = Tasks()
        self._closed = False
        # This evictor comes first, since nothing is cheaper to give up or to replace.
        capacity.evictors.insert(0, self._evict_one)

    def open(self, languages: Languages) -> None:
        """Fills the pool now if `pool.languages` names a runnable one, or else at the first run."""
        named, known = self._settings.pool.languages, list(languages)
        wanted = known if named is None else [Languages.find(name, known) for name in named]
        if any(language in self._toolchains.languages for language in wanted):
            usual = self._jail.profiles.usual
            prepare = self._prepare_spares if usual.shares_runs else self._prepare
            prepare(self._groups[usual.confinement])

    async def close(self) -> None:
        """Stops all idle sandboxes. Later ones start on demand, and are not kept."""
        self._closed = True
        await self._tasks.cancel()
        await self._key_templates.close()
        pools = self._pools()
        for group in self._groups.values():
            group.pool = group.spares = None
        for pool in pools:
            await pool.close()
        await self._shared.close()

    def warm(self) -> int:
        return sum(map(len, self._pools())) + len(self._shared)

    @contextlib.asynccontextmanager
    async def check_out(
        self, key_id: str, program: Program, name: str | None, *, for_cases: bool = False
    ) -> AsyncIterator[Checkout]:
        """Lends a sandbox under the jail profile `name`, for the length of the block.

        The sandbox has run no user code or, if the profile shares sandboxes, only this API key's.
        """
        began, profile = time.monotonic(), self._jail.profiles.get(name)
        group, limits = self._groups[profile.confinement], program.limits
        current_key.set(key_id)
        if profile.shares_runs and (profile.shares_cases or not for_cases):
            spec = self._shared_spec(limits)
            kind = profile.confinement, spec
            kept = await self._shared.claim(key_id, kind)
            checkout = Checkout(kept or await self._fresh_shared(group, spec))
        elif for_cases and profile.shares_cases:
            checkout = Checkout(await self._fresh_shared(group, self._shared_spec(limits)))
        else:
            checkout = Checkout(await self._fresh(group, key_id, program))
        log.debug("claimed a sandbox for a run in %.2f ms", 1000 * (time.monotonic() - began))
        sandbox = checkout.runner.link.sandbox
        sandbox.owner = Owner(key_id, None)
        try:
            yield checkout
        finally:
            sandbox.owner = None
            runner = checkout.runner
            if checkout.reusable and profile.shares_runs and isinstance(runner, SharedRunner):
                self._shared.keep(key_id, kind, runner)
            else:
                self._stopping.start(runner.stop())

    async def _fresh(self, group: _PoolGroup, key_id: str, program: Program) -> Runner:
        """Returns an unused sandbox: a warm one if possible, or else a clone or a cold boot."""
        spec = spec_for(self._settings.runs, program.limits)
        if spec == self._usual:
            self._prepare(group)
            if own := self._key_template(group, key_id, program):
                return own.pool.claim() or await self._start(group, spec, own.snapshot)
            if group.pool is not None and (runner := group.pool.claim()):
                return runner
        return await self._start(group, spec, group.template)

    def _key_template(self, group: _PoolGroup, key_id: str, program: Program) -> KeyTemplate | None:
        """Returns the key's own template, if the program starts just as its interpreter did."""
        settings, ready = self._settings, program.toolchain
        usual, limits = settings.runs.limits.default, program.limits
        if (
            self._closed
            or not (settings.pool.templates and group.template and ready.traits.program.prestarted)
            or ready is not self._toolchains.prestarted()
            or program.compiled
            or (ready.command(limits), ready.env(limits))
            != (ready.command(usual), ready.env(usual))
        ):
            return None

        async def make() -> KeyTemplate:
            saved = await self._save_template(group, ready)
            restore = partial(self._start, group, self._usual, saved, background=True)
            return KeyTemplate(saved, Pool(restore, self._has_room, 0, settings.pool.max))

        return self._key_templates.get((key_id, group.profile.confinement), make)

    async def _fresh_shared(self, group: _PoolGroup, spec: Spec) -> SharedRunner:
        if spec == self._usual_shared:
            self._prepare_spares(group)
            if group.spares is not None and (runner := group.spares.claim()):
                return runner
        return await self._boot_shared(group, spec)

    def _shared_spec(self, limits: Limits) -> Spec:
        return shared_spec_for(self._settings.runs, limits, self._toolchains.prestarted())

    def _prepare_spares(self, group: _PoolGroup) -> None:
        if group.spares is None and not self._closed:
            bounds, usual = self._settings.pool, self._jail.profiles.usual
            group.spares = Pool(
                lambda: self._boot_shared(group, self._usual_shared, background=True),
                self._has_room,
                bounds.min if group.profile is usual and usual.shares_runs else 0,
                min(bounds.max, _MOST_SPARES),
            )

    async def _boot_shared(
        self, group: _PoolGroup, spec: Spec, *, background: bool = False
    ) -> SharedRunner:
        """Boots a shared sandbox cold, so that no two keys share a hash seed or address layout."""
        async with self._capacity.place(_SIZE, background=background):
            return await SharedRunner.start(
                self._jail, spec, profile=group.profile, background=background
            )

    def _prepare(self, group: _PoolGroup) -> None:
        if not group.prepared and not self._closed:
            group.prepared = True
            self._tasks.start(self._build(group))

    async def _build(self, group: _PoolGroup) -> None:
        """Makes the group's template and pool. Without a template, runs boot cold."""
        try:
            if self._settings.checkpoints.enabled:
                while not self._has_room():  # noqa: ASYNC110
                    await asyncio.sleep(1)
                group.template = await self._save_template(group)
        except (KernelgateError, OSError) as error:
            log.warning("no template for runs, so their sandboxes boot cold: %s", error)
        bounds, usual = self._settings.pool, self._jail.profiles.usual
        group.pool = Pool(
            lambda: self._start(group, self._usual, group.template, background=True),
            self._has_room,
            bounds.min if group.profile is usual and not usual.shares_runs else 0,
            bounds.max,
        )

    async def _save_template(self, group: _PoolGroup, held: Toolchain | None = None) -> Snapshot:
        """Saves a template in the jail's scratch space, with the interpreter of `held` started.

        Restoring it takes about half the CPU time of a boot.
        """
        require_room(self._jail.scratch, 2 * _SIZE)
        runner, directory = (
            await self._start(group, self._usual, group.template),
            self._jail.scratch_path(),
        )
        sandbox = runner.link.sandbox
        try:
            if held:
                usual = self._settings.runs.limits.default
                await runner.hold(held.command(usual), held.env(usual), usual.memory_mb)
            # The runner sends nothing unasked, so no frame is under way.
            await sandbox.checkpoint(directory)
        except BaseException:
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
            raise
        finally:
            await runner.stop()
        return Snapshot(directory, sandbox.runtime, sandbox.spec)

    def _has_room(self) -> bool:
        """Returns whether two sandboxes would fit, so that a spare one displaces no session."""
        return self._capacity.has_room(2 * _SIZE, sandboxes=2)

    async def _start(
        self, group: _PoolGroup, spec: Spec, template: Snapshot | None, *, background: bool = False
    ) -> Runner:
        async with self._capacity.place(_SIZE, background=background):
            if template and spec == self._usual:
                try:
                    return await Runner.start(
                        self._jail,
                        spec,
                        template,
                        profile=group.profile,
                        background=background,
                    )
                except SandboxError as error:
                    log.warning("a template did not restore, so a run boots cold: %s", error)
            return await Runner.start(
                self._jail, spec, profile=group.profile, background=background
            )

    def _pools(self) -> list[Pool[Runner] | Pool[SharedRunner]]:
        both = ((group.pool, group.spares) for group in self._groups.values())
        common = [pool for pools in both for pool in pools if pool is not None]
        return [*common, *self._key_templates.pools()]

    async def _evict_one(self) -> bool:
        """Stops one idle sandbox to free memory, and returns whether there was one."""
        pools = self._pools()
        if pools and await max(pools, key=len).shrink():
            return True
        return await self._shared.shrink()
