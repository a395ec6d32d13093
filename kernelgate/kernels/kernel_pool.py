"""Hands out kernels by the fastest way there is: a warm one, a template's clone, or a boot."""

import asyncio
import collections
import hashlib
import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.egress import environment
from kernelgate.egress.proxy import EgressProxy
from kernelgate.errors import KernelgateError, SandboxError, Unavailable
from kernelgate.kernels import templates
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.jail_health import JailHealth
from kernelgate.kernels.kernel import Kernel, spec_for
from kernelgate.kernels.languages import DEFAULT, Language, Languages
from kernelgate.kernels.pool import Pool
from kernelgate.kernels.template_store import Template, TemplateStore
from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.profile import Profile
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks

_OTHER_SHAPES = 8
_RETRY_TEMPLATE_S = 30
_BETWEEN_CELLS_S = 0.04
"""A kernel whose last cell ended no longer ago than this is likely to get another at once."""

log = logging.getLogger(__name__)


@dataclass
class _ShapePool:
    shape: str
    profile: Profile
    language: Language
    limits: Limits
    permanent: bool
    """It has the usual limits and profile, so it is never dropped and keeps a pool while unused."""
    loading: asyncio.Task[None] = field(init=False)
    """Takes up the template of an earlier start, if there is one."""
    requests: int = 0
    template: Template | None = None
    untried: bool = False
    """Its template is from an earlier start, and has not been restored since."""
    pool: Pool[Kernel] | None = None
    building: asyncio.Task[None] | None = None
    retry_at: float = 0


class KernelPool:
    def __init__(self, settings: Settings, jail: Jail, store: Store, capacity: Capacity) -> None:
        self.egress = EgressProxy(settings.packages)
        """Serves the connections of all kernels."""
        self._settings = settings
        self._jail = jail
        self._templates = TemplateStore(settings.data / "templates", store)
        self._capacity = capacity
        self._entries: collections.OrderedDict[str, _ShapePool] = collections.OrderedDict()
        self._dropping: dict[str, asyncio.Task[None]] = {}
        self._one_build = asyncio.Lock()
        """So that builds leave a share of the machine to the kernels that boot meanwhile."""
        self._tasks = Tasks()
        self.health = JailHealth(jail, self._tasks)
        self._closed = False
        capacity.evictors.append(self._evict_one)

    async def open(self, languages: Languages) -> None:
        await self._templates.open(self._jail.runtime)
        named, known = self._settings.pool.languages, list(languages)
        # One that has no kernel may be named too, for the sake of runs.
        wanted = [Languages.find(name, known) for name in named or ()]
        if named is None:
            wanted = [language for language in known if language.traits.kernel.warm_at_start]
        usual, default = self._jail.profiles.usual, self._settings.limits.default
        for language in sorted(wanted, key=lambda language: language.name != DEFAULT):
            if language.kernelspec:
                self._prepare(self._entry(usual, language, default))
            if language.kernelspec and language.name == DEFAULT:
                # Notebooks and IDEs get a larger disk, and so need a template of their own.
                self._prepare(self._entry(usual, language, self._settings.interactive_limits))

    async def close(self) -> None:
        """Kernels that are asked for afterwards boot cold."""
        self._closed = True
        await self._tasks.cancel()
        while self._entries:
            await self._stop(self._entries.popitem()[1])

    def preparing(self) -> int:
        """How many templates are being built, or wait to be."""
        return sum(entry.building is not None for entry in self._entries.values())

    def warm(self) -> dict[str, int]:
        """How many kernels wait, by language."""
        counts: collections.Counter[str] = collections.Counter()
        for entry in self._entries.values():
            counts[entry.language.name] += len(entry.pool or ())
        return dict(counts)

    async def fresh(self, language: Language, limits: Limits, profile: str | None) -> Kernel:
        """A kernel that has run no user code. Raises `Unavailable` if none can be had."""
        entry = self._entry(self._jail.profiles.get(profile), language, limits)
        entry.requests += 1
        # A shape that is asked for once is not worth a template.
        if entry.permanent or entry.requests > 1:
            self._prepare(entry)
        # A build is never waited for: a cold boot is quicker.
        await asyncio.wait([entry.loading])
        try:
            kernel = entry.pool.claim() if entry.pool is not None else None
            kernel = kernel or await self._start(entry, limits)
            async with kernel.starting():
                await kernel.apply(limits)
        except SandboxError as error:
            log.error("%s", error)
            self.health.suspect()
            raise Unavailable(f"the server cannot start a {language.name} kernel") from error
        return kernel

    def _entry(self, profile: Profile, language: Language, limits: Limits) -> _ShapePool:
        shape = _shape(profile, language, limits)
        if shape not in self._entries:
            # Built with the default memory: the first caller's may be too little to warm up in.
            default = self._settings.limits.default
            with_default_memory = limits.model_copy(update={"memory_mb": default.memory_mb})
            permanent = shape == _shape(self._jail.profiles.usual, language, default)
            entry = _ShapePool(shape, profile, language, with_default_memory, permanent)
            entry.loading = self._tasks.start(self._load(entry))
            self._entries[shape] = entry
            others = [key for key, entry in self._entries.items() if not entry.permanent]
            for stale in others[:-_OTHER_SHAPES]:
                self._dropping[stale] = self._tasks.start(self._drop(self._entries.pop(stale)))
        self._entries.move_to_end(shape)
        return self._entries[shape]

    def _has_template(self, language: Language) -> bool:
        enabled = self._settings.pool.templates and self._settings.checkpoints.enabled
        return enabled and language.traits.kernel.refresh and not self._closed

    async def _load(self, entry: _ShapePool) -> None:
        # While an earlier template of this shape is being deleted, it must not be taken up.
        if self._has_template(entry.language) and entry.shape not in self._dropping:
            entry.template = await self._templates.load(entry.shape)
            entry.untried = entry.template is not None

    def _prepare(self, entry: _ShapePool) -> None:
        lacking = entry.pool is None or (self._has_template(entry.language) and not entry.template)
        due = not entry.building and not self._closed and time.monotonic() >= entry.retry_at
        if lacking and due:
            entry.building = self._tasks.start(self._build(entry))

    async def _build(self, entry: _ShapePool) -> None:
        language, bounds = entry.language, self._settings.pool
        try:
            await asyncio.wait(filter(None, [entry.loading, self._dropping.get(entry.shape)]))
            if self._has_template(language) and entry.template is None:
                async with self._one_build:
                    entry.template = await self._make_template(entry)
            if entry.pool is None:
                entry.pool = Pool(
                    lambda: self._start(entry, entry.limits, background=True),
                    # Twice its size, so that the pool is not what pushes a session to disk.
                    lambda: self._capacity.has_room(2 * _size(language), sandboxes=2),
                    bounds.min if entry.permanent else 0,
                    bounds.max,
                    lambda kernel: kernel.alive and kernel.unattended_s < _BETWEEN_CELLS_S,
                )
        except KernelgateError as error:
            log.warning("no %s template, so its kernels boot cold: %s", language.name, error)
            entry.retry_at = time.monotonic() + _RETRY_TEMPLATE_S
        finally:
            entry.building = None

    async def _make_template(self, entry: _ShapePool) -> Template:
        size = _size(entry.language)

        async def take(directory: Path) -> bool:
            # It waits for spare room, since what it took, a request would have to wait for.
            while not self._capacity.has_room(2 * size, sandboxes=2):  # noqa: ASYNC110
                await asyncio.sleep(1)
            async with self._capacity.place(size, background=True):
                kernel = await Kernel.boot(self._jail, entry.profile, entry.language, entry.limits)
            return await templates.take(kernel, directory)

        runtime = self._jail.runtime.model_copy(update={"profile": entry.profile.digest})
        spec = spec_for(entry.language, entry.limits)
        return await self._templates.make(entry.shape, runtime, spec, take)

    async def _start(
        self, entry: _ShapePool, limits: Limits, *, background: bool = False
    ) -> Kernel:
        async with self._capacity.place(_size(entry.language), background=background):
            if template := entry.template:
                try:
                    return await self._clone(entry, limits, template, background)
                except SandboxError as error:
                    if entry.untried:
                        # Something that a `Runtime` does not name has changed since it was made.
                        entry.template, entry.untried = None, False
                        self._prepare(entry)
                    if background:
                        raise
                    log.warning("a template did not restore, so a kernel boots cold: %s", error)
            return await Kernel.boot(
                self._jail, entry.profile, entry.language, limits, background=background
            )

    async def _clone(
        self, entry: _ShapePool, limits: Limits, template: Template, background: bool
    ) -> Kernel:
        kernel = await Kernel.restore(
            self._jail,
            entry.profile,
            entry.language,
            limits,
            template.snapshot,
            background=background,
        )
        async with kernel.starting():
            await kernel.refresh()
            if background:
                await templates.rehearse(kernel, template)
        kernel.pages, entry.untried = template.layout, False
        return kernel

    async def _evict_one(self) -> bool:
        pools = [entry.pool for entry in self._entries.values() if entry.pool]
        return bool(pools) and await max(pools, key=len).shrink()

    async def _stop(self, entry: _ShapePool) -> None:
        if entry.building:
            entry.building.cancel()
        await asyncio.wait(filter(None, [entry.loading, entry.building]))
        if entry.pool is not None:
            await entry.pool.close()
        entry.template = None

    async def _drop(self, entry: _ShapePool) -> None:
        try:
            await self._stop(entry)
            await self._templates.discard(entry.shape)
        finally:
            self._dropping.pop(entry.shape, None)


def _shape(profile: Profile, language: Language, limits: Limits) -> str:
    """A digest of what a restore cannot change: the language, the sandbox's spec, the thread
    pools' size, and the profile's part in the jail and in the kernel's environment.
    """
    jailed = profile.confinement, environment.variables(profile.proxied, profile.mirrors)
    parts = language.name, spec_for(language, limits), math.ceil(limits.cpus), jailed
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _size(language: Language) -> int:
    return language.traits.kernel.overhead_mb << 20
