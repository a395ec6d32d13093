"""Stores checkpoints within their quotas, and brings them back."""

import asyncio
import contextlib
import functools
import logging
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from kernelgate import metrics
from kernelgate.errors import CheckpointError, CommitUnknown, NotFound, SandboxError, StorageError
from kernelgate.fairness import FairQueue, current_key
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.languages import Language
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Runtime, Spec
from kernelgate.schemas.limits import Limits
from kernelgate.sessions.checkpoints.backlog import Backlog
from kernelgate.sessions.checkpoints.cache import CheckpointCache, Content
from kernelgate.sessions.checkpoints.standbys import Match, Standbys
from kernelgate.sessions.checkpoints.thinning import Thinner
from kernelgate.settings import Settings
from kernelgate.store import checkpoints, holdings, pages, sessions, versions
from kernelgate.store.blobs import require_room
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks

_BYTES_FROZEN_A_SECOND = 1 << 30

log = logging.getLogger(__name__)


class CheckpointStore:
    def __init__(
        self, settings: Settings, store: Store, jail: Jail, capacity: Capacity, tasks: Tasks
    ) -> None:
        self._settings = settings
        self._store = store
        self._jail = jail
        self._capacity = capacity
        self._tasks = tasks
        self._slot_count = os.cpu_count() or 1
        self._freezes = FairQueue(self._slot_count)
        self._packings = FairQueue(max(self._slot_count // 2, 2))
        self._backlog = Backlog(settings.checkpoints.backlog_mb << 20)
        self._checked = pages.CheckedPacks()
        self._thinner = Thinner(settings)
        self._cache = CheckpointCache(settings.checkpoints, jail, tasks)
        self.standbys = Standbys(settings.checkpoints, capacity, tasks)
        self._hints: dict[str, asyncio.Task[None]] = {}
        self._saves: dict[asyncio.Task[Any], str | None] = {}
        """The saves that are under way, each with its key."""
        self._last_save = weakref.WeakKeyDictionary[Kernel, asyncio.Task[str | None]]()
        self._reserved = 0
        self.compatible = functools.cache(self._compatible)

    @property
    def busy(self) -> bool:
        """Whether one more save of the `current_key` would have to wait."""
        key_id = current_key.get()
        has_turn = key_id not in self._saves.values() and self._freezes.would_admit(key_id)
        return len(self._saves) >= self._slot_count and not has_turn

    def expect(self, save: asyncio.Task[Any]) -> None:
        """Counts it from now, before it asks for room, so that two never count on one slot."""
        self._saves[save] = current_key.get()
        save.add_done_callback(self._saves.pop)

    def obstacle(self, kernel: Kernel) -> str | None:
        """Why a checkpoint after each cell cannot be had, as far as is known without trying."""
        settings, size = self._settings.checkpoints, kernel.memory_bytes()
        if not settings.enabled:
            return "this server takes no checkpoints"
        if size > settings.max_freeze_s * _BYTES_FROZEN_A_SECOND:
            return f"saving {size >> 20} MB would take over {settings.max_freeze_s:g} s"
        try:
            require_room(self._jail.scratch, 2 * size - self._cache.spare_bytes)
        except OSError as error:
            return error.strerror
        return None

    async def take(
        self, kernel: Kernel, record: CheckpointRecord, is_current: Callable[[], bool]
    ) -> asyncio.Task[str | None]:
        """Returns when the silenced kernel may go on, or be stopped. The task gives the reason if
        the checkpoint is not stored. One kernel's checkpoints are stored in the order of taking.

        If `is_current` holds in the transaction that stores it, its session will wake from it.
        """
        earlier, key_id = self._last_save.get(kernel), current_key.get()
        written = asyncio.Event()

        async def save() -> str | None:
            try:
                async with self._room_for(record) as directory:
                    async with self._freezes.hold(key_id):
                        await kernel.checkpoint(directory)
                    written.set()
                    if earlier:
                        await asyncio.wait([earlier])
                    async with self._packings.hold(key_id):
                        kernel.pages = await self._keep(record, directory, kernel.pages, is_current)
            except (CheckpointError, StorageError, NotFound) as error:
                return self.explain(record.session_id, error)
            finally:
                written.set()
            return None

        saving = self._last_save[kernel] = self._tasks.start(save())
        self.expect(saving)
        await written.wait()
        return saving

    def explain(self, session_id: str, error: Exception) -> str:
        """Why there is no checkpoint, in words for a client."""
        if self._settings.checkpoints.enabled:
            log.warning("session %s: no checkpoint: %s", session_id, error)
        return "the server could not store it" if isinstance(error, StorageError) else str(error)

    async def restore(
        self, checkpoint: CheckpointRecord, profile: Profile, language: Language, limits: Limits
    ) -> Kernel:
        kernel = await self._restore(checkpoint, profile, language, limits)
        if checkpoint.seed:
            async with kernel.starting():
                await kernel.reseed(checkpoint.seed)
        return kernel

    async def _restore(
        self, checkpoint: CheckpointRecord, profile: Profile, language: Language, limits: Limits
    ) -> Kernel:
        self._jail.check(Runtime.model_validate_json(checkpoint.runtime), profile)
        content, layout = await self._describe(checkpoint)
        match = Match(content, profile.confinement, language.name)
        # What was kept ready only saves time, so its failure must not condemn the checkpoint.
        if kernel := await self.standbys.claim(match):
            try:
                async with kernel.starting():
                    await kernel.resume()
                return kernel
            except SandboxError as error:
                log.warning("session %s: its standby failed: %s", checkpoint.session_id, error)
        while True:
            cached = self._cache.holds(content)
            try:
                launch = self._launch(checkpoint, content, layout, profile, language, limits)
                async with launch as kernel:
                    await kernel.resume()
                return kernel
            except SandboxError as error:
                log.error("session %s: %s", checkpoint.session_id, error)
                if not cached or self._cache.holds(content):
                    raise CheckpointError("gVisor could not restore it") from error

    def expect_restore(
        self,
        checkpoint: CheckpointRecord,
        key_id: str,
        profile: Profile,
        language: Language,
        limits: Limits,
    ) -> None:
        """A hint that this checkpoint is the one that its session is most likely to restore."""
        session_id = checkpoint.session_id

        async def prepare() -> None:
            try:
                with contextlib.suppress(CheckpointError, StorageError):
                    content, layout = await self._describe(checkpoint)
                    wanted = checkpoint, content, layout, profile, language, limits
                    self.standbys.expect(
                        session_id,
                        Match(content._replace(key_id=key_id), profile.confinement, language.name),
                        checkpoint.memory_bytes,
                        lambda: self._launch(*wanted, background=True),
                    )
            finally:
                if self._hints.get(session_id) is asyncio.current_task():
                    del self._hints[session_id]

        self._withdraw_hint(session_id)
        self._hints[session_id] = self._tasks.start(prepare())

    async def forget(self, session_id: str) -> None:
        """Give up what is kept ready for a session that sleeps, has ended or is being purged."""
        self._withdraw_hint(session_id)
        await self.standbys.forget(session_id)
        await self._cache.forget(session_id)

    async def discard(self, checkpoint: CheckpointRecord) -> None:
        await self._store.delete_blobs(await self._store.db.write(checkpoints.drop, checkpoint.id))

    def inspect(self) -> None:
        """For a few times a second: holds what is kept ready to its bounds."""
        self.standbys.inspect()
        self._cache.trim(self._reserved)

    def _withdraw_hint(self, session_id: str) -> None:
        if hint := self._hints.pop(session_id, None):
            hint.cancel()

    @contextlib.asynccontextmanager
    async def _room_for(self, checkpoint: CheckpointRecord) -> AsyncIterator[Path]:
        """A path for runsc's files. A save that runs out of disk would cost the kernel."""
        directory, size = self._jail.scratch_path(), checkpoint.memory_bytes
        async with self._backlog.place(checkpoint.session_id, size):
            self._reserved += 2 * size
            began, outcome = time.monotonic(), "failed"
            try:
                await self._cache.give_way(self._reserved)
                require_room(self._jail.scratch, self._reserved)
                yield directory
                outcome = "stored"
            except OSError as error:
                raise CheckpointError(error.strerror or str(error)) from error
            finally:
                self._reserved -= 2 * size
                metrics.checkpoint_seconds.labels(outcome).observe(time.monotonic() - began)
                if outcome == "failed":
                    self._cache.remove_soon(directory)

    async def _keep(
        self,
        checkpoint: CheckpointRecord,
        directory: Path,
        base: pages.Layout | None,
        is_current: Callable[[], bool],
    ) -> pages.Layout:
        """Stores the files, and hands them to the cache."""
        db, blobs = self._store.db, self._store.blobs
        base = base and await db.read(checkpoints.still_stored, base)
        layout, new = await asyncio.to_thread(pages.pack, blobs, directory, base, self._checked)
        try:
            key_id, orphans = await db.write(self._commit, checkpoint, layout, new, is_current)
        except CommitUnknown:
            # The record may refer to the new blobs. If it does not, a sweep deletes them.
            raise
        except Exception:
            await self._store.delete_blobs(pack.blob for pack in new)
            raise
        self._cache.add(
            Content(key_id, layout.fingerprint()), checkpoint.session_id, directory, layout
        )
        metrics.checkpoint_bytes.inc(sum(pack.size for pack in new))
        if orphans:
            await self._store.delete_blobs(orphans)
        return layout

    async def _describe(self, checkpoint: CheckpointRecord) -> tuple[Content, pages.Layout]:
        def read(db: Connection) -> tuple[Content, pages.Layout]:
            layout = checkpoints.layout(db, checkpoint.id)
            return Content(checkpoints.key_of(db, checkpoint.id), layout.fingerprint()), layout

        try:
            return await self._store.db.read(read)
        except CheckpointError:
            await self.discard(checkpoint)
            raise

    @contextlib.asynccontextmanager
    async def _launch(
        self,
        checkpoint: CheckpointRecord,
        content: Content,
        layout: pages.Layout,
        profile: Profile,
        language: Language,
        limits: Limits,
        *,
        background: bool = False,
    ) -> AsyncIterator[Kernel]:
        """A kernel that is being restored. A damaged checkpoint is deleted."""

        async def unpack(directory: Path) -> None:
            blobs = self._store.blobs
            try:
                await asyncio.to_thread(pages.unpack, blobs, layout, directory, self._checked)
            except OSError as error:
                raise StorageError(f"cannot unpack a checkpoint: {error}") from error

        runtime = Runtime.model_validate_json(checkpoint.runtime)
        spec = Spec.model_validate_json(checkpoint.spec)
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(
                self._capacity.place(checkpoint.memory_bytes, background=background)
            )
            try:
                files = self._cache.files(content, checkpoint.session_id, layout, unpack)
                snapshot = Snapshot(await stack.enter_async_context(files), runtime, spec)
            except CheckpointError:
                await self.discard(checkpoint)
                raise
            kernel = await Kernel.begin_restore(
                self._jail, profile, language, limits, snapshot, background=background
            )
            kernel.pages = layout
            async with kernel.starting():
                yield kernel

    def restorable(
        self, db: Connection, session_id: str, among: Collection[int] | None = None
    ) -> dict[int, CheckpointRecord]:
        """Each version's own checkpoint, where it has one that this host can restore."""
        return checkpoints.restorable(db, session_id, self.compatible, among)

    async def release_runtimes(self) -> None:
        """Keep the images that checkpoints refer to, and no others."""
        texts = await self._store.db.read(checkpoints.runtimes)
        await asyncio.to_thread(self._jail.keep_only, [*map(Runtime.model_validate_json, texts)])

    def _compatible(self, runtime: str) -> bool:
        try:
            self._jail.check(Runtime.model_validate_json(runtime))
        except CheckpointError:
            return False
        return True

    def _commit(
        self,
        db: Connection,
        checkpoint: CheckpointRecord,
        layout: pages.Layout,
        new: list[pages.Pack],
        is_current: Callable[[], bool],
    ) -> tuple[str, list[str]]:
        """Gives the key, and the blobs to delete. If thinning makes no room, nothing changes."""
        session_id = checkpoint.session_id
        holdings.register(db, "pages", session_id, {pack.blob: pack.size for pack in new})
        version = checkpoint.version
        first = version > 0 and not self.restorable(db, session_id, [version])
        checkpoints.add(db, replace(checkpoint, of_version=first), layout)
        if first:
            versions.change(db, session_id, version, no_checkpoint=None)
        if is_current():
            sessions.change(db, session_id, checkpoint_id=checkpoint.id)
        session = sessions.get(db, session_id)
        orphans: list[str] = []
        for other in checkpoints.only_for_sleep(db, session_id):
            if other.id != session.checkpoint_id:
                orphans += checkpoints.drop(db, other.id)
        orphans += self._thinner.make_room(db, checkpoint, sum(pack.size for pack in new))
        return session.key_id, orphans
