"""Stores checkpoints within their quotas, and brings them back."""

import asyncio
import contextlib
import functools
import logging
import os
import shutil
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from kernelgate import metrics
from kernelgate.accounts import quotas
from kernelgate.errors import CheckpointError, NotFound, SandboxError, StorageError
from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.languages import Language
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.sandbox.sandbox import Runtime, Spec
from kernelgate.schemas.limits import Limits
from kernelgate.settings import Settings
from kernelgate.store import checkpoints, holdings, keys, pages, sessions, versions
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
        self._slots = asyncio.Semaphore(self._slot_count)
        self._saves: set[asyncio.Task[Any]] = set()
        self._last_save = weakref.WeakKeyDictionary[Kernel, asyncio.Task[str | None]]()
        self._reserved = 0
        self.compatible = functools.cache(self._compatible)

    @property
    def busy(self) -> bool:
        """Whether one more save would have to wait."""
        return len(self._saves) >= self._slot_count

    def expect(self, save: asyncio.Task[Any]) -> None:
        """Counts it from now, before it asks for room, so that two never count on one slot."""
        self._saves.add(save)
        save.add_done_callback(self._saves.discard)

    def obstacle(self, kernel: Kernel) -> str | None:
        """Why a checkpoint after each cell cannot be had, as far as is known without trying."""
        settings, size = self._settings.checkpoints, kernel.memory_bytes()
        if not settings.enabled:
            return "this server takes no checkpoints"
        if size > settings.max_freeze_s * _BYTES_FROZEN_A_SECOND:
            return f"saving {size >> 20} MB would take over {settings.max_freeze_s:g} s"
        try:
            require_room(self._jail.scratch, 2 * size)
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
        earlier = self._last_save.get(kernel)
        written = asyncio.Event()

        async def save() -> str | None:
            try:
                async with self._room_for(record.memory_bytes) as directory:
                    await kernel.checkpoint(directory)
                    written.set()
                    if earlier:
                        await asyncio.wait([earlier])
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
        placed = self._capacity.place(checkpoint.memory_bytes)
        async with placed, self._unpacked(checkpoint) as (snapshot, layout):
            try:
                kernel = await Kernel.restore(self._jail, profile, language, limits, snapshot)
            except SandboxError as error:
                log.error("session %s: %s", checkpoint.session_id, error)
                raise CheckpointError("gVisor could not restore it") from error
        kernel.pages = layout
        return kernel

    def expect_restore(
        self,
        checkpoint: CheckpointRecord,
        key_id: str,
        profile: Profile,
        language: Language,
        limits: Limits,
    ) -> None:
        """A hint that this checkpoint is the one that its session is most likely to restore."""

    async def forget(self, session_id: str) -> None:
        """Give up what is kept ready for a session that sleeps, has ended or is being purged."""

    async def discard(self, checkpoint: CheckpointRecord) -> None:
        await self._store.delete_blobs(await self._store.db.write(checkpoints.drop, checkpoint.id))

    @contextlib.asynccontextmanager
    async def _room_for(self, size: int) -> AsyncIterator[Path]:
        """A path for runsc's files. A save that runs out of disk would cost the kernel."""
        directory = self._jail.scratch_path()
        async with self._slots:
            self._reserved += 2 * size
            began, outcome = time.monotonic(), "failed"
            try:
                require_room(self._jail.scratch, self._reserved)
                yield directory
                outcome = "stored"
            except OSError as error:
                raise CheckpointError(error.strerror or str(error)) from error
            finally:
                self._reserved -= 2 * size
                metrics.checkpoint_seconds.labels(outcome).observe(time.monotonic() - began)
                await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)

    async def _keep(
        self,
        checkpoint: CheckpointRecord,
        directory: Path,
        base: pages.Layout | None,
        is_current: Callable[[], bool],
    ) -> pages.Layout:
        layout, new = await asyncio.to_thread(pages.pack, self._store.blobs, directory, base)
        try:
            orphans = await self._store.db.write(self._commit, checkpoint, layout, new, is_current)
        except Exception:
            await self._store.delete_blobs(pack.blob for pack in new)
            raise
        metrics.checkpoint_bytes.inc(sum(pack.size for pack in new))
        await self._store.delete_blobs(orphans)
        return layout

    @contextlib.asynccontextmanager
    async def _unpacked(
        self, checkpoint: CheckpointRecord
    ) -> AsyncIterator[tuple[Snapshot, pages.Layout]]:
        """A damaged checkpoint is deleted. An incompatible one is kept, as the host may go back."""
        runtime = Runtime.model_validate_json(checkpoint.runtime)
        self._jail.check(runtime)
        directory = self._jail.scratch_path()
        try:
            try:
                layout = await self._store.db.read(checkpoints.layout, checkpoint.id)
                await asyncio.to_thread(pages.unpack, self._store.blobs, layout, directory)
            except CheckpointError:
                await self.discard(checkpoint)
                raise
            except OSError as error:
                raise StorageError(f"cannot unpack a checkpoint: {error}") from error
            yield Snapshot(directory, runtime, Spec.model_validate_json(checkpoint.spec)), layout
        finally:
            # Not awaited: freeing the pages takes time that the waking session need not wait for.
            remove = functools.partial(shutil.rmtree, directory, ignore_errors=True)
            asyncio.get_running_loop().run_in_executor(None, remove)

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
    ) -> list[str]:
        """Thins old checkpoints to make room. If that is not enough, nothing changes."""
        session_id = checkpoint.session_id
        holdings.register(db, "pages", session_id, {pack.blob: pack.size for pack in new})
        version = checkpoint.version
        first = version > 0 and not self.restorable(db, session_id, [version])
        checkpoints.add(db, replace(checkpoint, of_version=first), layout)
        if first:
            versions.change(db, session_id, version, no_checkpoint=None)
        if is_current():
            sessions.change(db, session_id, checkpoint_id=checkpoint.id)
        wakes_from = sessions.get(db, session_id).checkpoint_id
        orphans: list[str] = []
        for other in checkpoints.only_for_sleep(db, session_id):
            if other.id != wakes_from:
                orphans += checkpoints.drop(db, other.id)

        def thin(whose: str, quota_mb: float, used: Callable[[], int], *scope: str | None) -> None:
            while used() > quota_mb * 2**20:
                victim = checkpoints.least_needed(db, *scope)
                if victim in (None, checkpoint.id):
                    raise CheckpointError(f"it does not fit the {whose} quota of {quota_mb:g} MB")
                orphans.extend(checkpoints.drop(db, victim))

        settings, stored = self._settings.checkpoints, holdings.stored_bytes
        thin("session's", settings.session_mb, lambda: stored(db, "pages", session_id), session_id)
        key = keys.get(db, sessions.get(db, session_id).key_id)
        # Checkpoints are a cache, so they leave half of a key's storage to its record.
        if storage_mb := quotas.policy_of(key, self._settings).storage_mb:
            thin("key's", storage_mb / 2, lambda: holdings.pages_of_key(db, key.id), None, key.id)
        thin("server's", settings.total_mb, lambda: stored(db, "pages"), None)
        return orphans
