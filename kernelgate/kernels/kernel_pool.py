"""Hands out kernels by the fastest way there is: a warm one, a template's clone, or a boot."""

import asyncio
import collections
import logging
import math
import time
from dataclasses import dataclass

from kernelgate.egress.proxy import EgressProxy
from kernelgate.errors import KernelgateError, SandboxError, Unavailable
from kernelgate.kernels import templates
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.kernel import Kernel, spec_for
from kernelgate.kernels.languages import Language, Languages
from kernelgate.kernels.pool import Pool
from kernelgate.kernels.templates import Template
from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Spec
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks

_OTHER_SHAPES = 8
_RETRY_TEMPLATE_S = 30
_BETWEEN_CELLS_S = 0.04
"""A kernel whose last cell ended no longer ago than this is likely to get another at once."""

Shape = tuple[str, Spec, int, object]
"""What a restore cannot change: the language, the sandbox's spec, the thread pools' size, and the
profile's part in the jail and in the kernel's environment.
"""

log = logging.getLogger(__name__)


@dataclass
class _ShapePool:
    profile: Profile
    language: Language
    limits: Limits
    permanent: bool
    """It has the usual limits and profile, so it is never dropped and keeps a pool while unused."""
    requests: int = 0
    template: Template | None = None
    pool: Pool[Kernel] | None = None
    building: asyncio.Task[None] | None = None
    retry_at: float = 0


class KernelPool:
    def __init__(self, settings: Settings, jail: Jail, store: Store, capacity: Capacity) -> None:
        self.egress = EgressProxy(settings.packages)
        """Serves the connections of all kernels."""
        self._settings = settings
        self._jail = jail
        self._store = store
        self._capacity = capacity
        self._entries: collections.OrderedDict[Shape, _ShapePool] = collections.OrderedDict()
        self._tasks = Tasks()
        self._closed = False
        capacity.evictors.append(self._evict_one)

    async def open(self, languages: Languages) -> None:
        await templates.discard_left_over(self._store)
        named, known = self._settings.pool.languages, list(languages)
        # One that has no kernel may be named too, for the sake of runs.
        wanted = known if named is None else [Languages.find(name, known) for name in named]
        usual = self._jail.profiles.usual
        for language in wanted:
            if language.kernelspec:
                self._prepare(self._entry(usual, language, self._settings.limits.default))
        if "python" in (language.name for language in wanted):
            self._tasks.start(self._prepare_interactive(languages.with_kernel("python")))

    async def _prepare_interactive(self, language: Language) -> None:
        """Notebooks and IDEs get a larger disk, and so need a template of their own."""
        if ahead := [entry.building for entry in self._entries.values() if entry.building]:
            await asyncio.wait(ahead)
        usual, limits = self._jail.profiles.usual, self._settings.interactive_limits
        self._prepare(self._entry(usual, language, limits))

    async def close(self) -> None:
        """Kernels that are asked for afterwards boot cold."""
        self._closed = True
        await self._tasks.cancel()
        while self._entries:
            await self._drop(self._entries.popitem()[1])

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
        if entry.building:
            await asyncio.wait([entry.building])
        try:
            kernel = entry.pool.claim() if entry.pool is not None else None
            kernel = kernel or await self._start(entry, limits)
            async with kernel.starting():
                await kernel.apply(limits)
        except SandboxError as error:
            log.error("%s", error)
            raise Unavailable(f"the server cannot start a {language.name} kernel") from error
        return kernel

    def _entry(self, profile: Profile, language: Language, limits: Limits) -> _ShapePool:
        shape = _shape(profile, language, limits)
        if shape not in self._entries:
            # Built with the default memory: the first caller's may be too little to warm up in.
            default = self._settings.limits.default
            with_default_memory = limits.model_copy(update={"memory_mb": default.memory_mb})
            permanent = shape == _shape(self._jail.profiles.usual, language, default)
            self._entries[shape] = _ShapePool(profile, language, with_default_memory, permanent)
            others = [key for key, entry in self._entries.items() if not entry.permanent]
            for stale in others[:-_OTHER_SHAPES]:
                self._tasks.start(self._drop(self._entries.pop(stale)))
        self._entries.move_to_end(shape)
        return self._entries[shape]

    def _prepare(self, entry: _ShapePool) -> None:
        unprepared = entry.pool is None and not entry.building
        if unprepared and not self._closed and time.monotonic() >= entry.retry_at:
            entry.building = self._tasks.start(self._build(entry))

    async def _build(self, entry: _ShapePool) -> None:
        language, bounds = entry.language, self._settings.pool
        try:
            if (
                language.traits.kernel.refresh
                and bounds.templates
                and self._settings.checkpoints.enabled
            ):
                async with self._capacity.place(_size(language)):
                    entry.template = await templates.build(
                        self._jail, self._store, entry.profile, language, entry.limits
                    )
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

    async def _start(
        self, entry: _ShapePool, limits: Limits, *, background: bool = False
    ) -> Kernel:
        async with self._capacity.place(_size(entry.language)):
            if template := entry.template:
                try:
                    return await self._clone(entry, limits, template, background)
                except SandboxError as error:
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
        kernel.pages = template.layout
        return kernel

    async def _evict_one(self) -> bool:
        pools = [entry.pool for entry in self._entries.values() if entry.pool]
        return bool(pools) and await max(pools, key=len).shrink()

    async def _drop(self, entry: _ShapePool) -> None:
        if entry.building:
            await asyncio.wait([entry.building])
        if entry.pool is not None:
            await entry.pool.close()
        template, entry.template = entry.template, None
        if template:
            await templates.discard(self._store, template)


def _shape(profile: Profile, language: Language, limits: Limits) -> Shape:
    jailed = profile.confinement, profile.proxied, profile.mirrors
    return language.name, spec_for(language, limits), math.ceil(limits.cpus), jailed


def _size(language: Language) -> int:
    return language.traits.kernel.overhead_mb << 20
