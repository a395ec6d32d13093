"""Starts and replaces a session's kernel. The session decides when."""

import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts.budgets import require_open
from kernelgate.accounts.meter import CpuMeter
from kernelgate.egress.connection import Stream
from kernelgate.egress.proxy import Client
from kernelgate.errors import CheckpointError, NotFound, SandboxError, Unavailable
from kernelgate.fairness import current_key
from kernelgate.kernels.kernel import Kernel
from kernelgate.schemas.limits import Limits
from kernelgate.sessions import transactions
from kernelgate.sessions.context import Context
from kernelgate.sessions.environment import Environment
from kernelgate.sessions.files.directory import Directory, FileChanges
from kernelgate.sessions.files.workspace import Workspace, recorded
from kernelgate.store import checkpoints, manifests, sessions, versions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Manifest
from kernelgate.store.sessions import SessionRecord

_EARLY_DEATH_S = 5
_MAX_FALLBACKS = 8

log = logging.getLogger(__name__)


class Started(NamedTuple):
    """A kernel that is not the session's yet."""

    kernel: Kernel
    present: Manifest
    """The files that it has."""
    limits: Limits
    restored: bool


class KernelManager:
    def __init__(
        self, context: Context, session_id: str, journal: Journal, meter: CpuMeter, files: Workspace
    ) -> None:
        self._context = context
        self._db = context.store.db
        self._session_id = session_id
        self._journal = journal
        self._meter = meter
        self._files = files
        self.environment = Environment(context, session_id, journal)
        self._directory: Directory | None = None
        self._restored_at: float | None = None
        self._watch_s = 0.0
        """How long to watch the next restored kernel, if the last one died young."""

    @property
    def kernel(self) -> Kernel | None:
        return self._directory.kernel if self._directory else None

    async def wake(self) -> bool:
        """Gives whether it had a checkpoint. Any loss is recorded, for the next cell's reply."""
        await self._journal.flush()
        session, checkpoint = await self._db.read(self._last_saved)
        saved = (checkpoint.id, checkpoint.version) if checkpoint else (None, 0)
        behind = session.dirty or saved != (session.checkpoint_id, session.state_version)
        cause = "the kernel stopped before its state was saved" if behind else None
        tried: set[str] = set()
        while True:
            try:
                await self._wake_from(session, checkpoint, cause)
                return checkpoint is not None
            except CheckpointError as error:
                assert checkpoint
                tried.add(checkpoint.id)
                cause = f"the checkpoint is unusable: {error}"
                checkpoint = await self._db.read(self._earlier, checkpoint.version, tried)

    @contextlib.asynccontextmanager
    async def start(
        self, session: SessionRecord, checkpoint: CheckpointRecord | None
    ) -> AsyncIterator[Started]:
        """A kernel in that checkpoint's state, or a fresh one. It stops if the block fails."""
        context, limits = self._context, session.limits
        current_key.set(session.key_id)
        language = context.languages.with_kernel(session.language)
        if checkpoint is None:
            kernel, present = await context.pool.fresh(language, limits, session.jail_profile), {}
        else:
            present = await self._db.read(manifests.get, session.id, checkpoint.manifest)
            profile = context.jail.profiles.get(session.jail_profile)
            kernel = await context.checkpoints.restore(checkpoint, profile, language, limits)
        kernel.count_against(session.key_id, session.id)
        kernel.serve_tunnels(self._let_out)
        try:
            async with kernel.starting():
                if checkpoint:
                    kernel.environment = checkpoint.environment
                    await kernel.apply(limits)
                await self.environment.give(kernel, session)
                yield Started(kernel, present, limits, restored=checkpoint is not None)
        except SandboxError as error:
            log.error("session %s: %s", session.id, error)
            if checkpoint and (death := kernel.poll()) and death.kind == "exited":
                raise CheckpointError(f"{death.detail} as it was restored") from error
            raise Unavailable("the session's kernel failed as it started") from error

    def adopt(self, started: Started, directory: Directory) -> Directory | None:
        """Make it the session's, and give the one before. The caller has locked the workspace."""
        kernel, old = started.kernel, self._directory
        if old:
            self._meter.read(old.kernel)
        # What it cost to start the kernel is not the user's.
        kernel.take_cpu()
        self._meter.read(kernel)
        kernel.serve_tunnels(self._let_out)
        self._directory = directory
        self._restored_at = time.monotonic() if started.restored else None
        self._files.attach(directory)
        return old

    async def adopt_fresh(self, started: Started) -> bool:
        async with self._files.locked():
            await self._journal.flush()
            wanted = await self._db.read(recorded, self._session_id)
            session = await self._db.read(sessions.get, self._session_id)
            await self.environment.give(started.kernel, session)
            self.adopt(started, await self._files.lay_out(started.kernel, {}, wanted))
        return False

    async def catch_up(self, started: Started) -> None:
        """The session may have been changed while it started. The workspace is locked."""
        session = await self._db.read(sessions.get, self._session_id)
        if session.limits != started.limits:
            await started.kernel.apply(session.limits)
        await self.environment.give(started.kernel, session, idle=False)

    async def change_limits(self, change: Callable[[Connection], Limits]) -> None:
        async with self._files.locked():
            limits = await self._journal.commit(change)
            if kernel := self.kernel:
                with contextlib.suppress(SandboxError):
                    await kernel.apply(limits)
                session = await self._db.read(sessions.get, self._session_id)
                await self.environment.give(kernel, session, idle=False)

    async def collect_files(self) -> FileChanges:
        async with self._files.locked():
            return await self._files.collect(report=True)

    async def expect_return(self) -> None:
        """The session may soon go back to the checkpoint that it wakes from."""
        session, checkpoint = await self._db.read(self._last_saved)
        if checkpoint:
            self.expect_restore(session, checkpoint)

    def expect_restore(self, session: SessionRecord, checkpoint: CheckpointRecord) -> None:
        context = self._context
        profile = context.jail.profiles.get(session.jail_profile)
        language = context.languages.with_kernel(session.language)
        context.checkpoints.expect_restore(
            checkpoint, session.key_id, profile, language, session.limits
        )

    async def detach(self) -> Directory | None:
        """The kernel is no longer the session's. The caller must stop it."""
        async with self._files.locked():
            directory, self._directory = self._directory, None
            self._files.attach(None)
        if directory:
            directory.kernel.listen(None)
            death = directory.kernel.poll()
            if death and death.kind not in ("stopped", "evicted") and self._restored_at:
                lived_s = time.monotonic() - self._restored_at
                self._watch_s = lived_s + 1 if lived_s < _EARLY_DEATH_S else 0
        return directory

    async def _wake_from(
        self, session: SessionRecord, checkpoint: CheckpointRecord | None, cause: str | None
    ) -> None:
        async with self.start(session, checkpoint) as started, self._files.locked():
            await self._journal.flush()
            wanted = await self._db.read(recorded, session.id)
            directory = await self._files.lay_out(started.kernel, started.present, wanted)
            # Only a death that no cell can have caused shows that the checkpoint is to blame.
            if checkpoint and self._watch_s and await started.kernel.dies_within(self._watch_s):
                if (death := started.kernel.death) and death.kind == "evicted":
                    raise Unavailable(death.detail)
                await self._context.checkpoints.discard(checkpoint)
                raise CheckpointError("its kernel dies each time that it is restored")
            self._watch_s = 0
            await self.catch_up(started)
            if cause:
                await self._journal.commit(
                    lambda db: transactions.fall_back_to(db, session.id, checkpoint, cause)
                )
            self.adopt(started, directory)

    def _last_saved(self, db: Connection) -> tuple[SessionRecord, CheckpointRecord | None]:
        session, _ = require_open(db, self._session_id)
        return session, checkpoints.get(db, session.checkpoint_id)

    def _earlier(self, db: Connection, version: int, tried: set[str]) -> CheckpointRecord | None:
        restorable = self._context.checkpoints.restorable(db, self._session_id)
        line = reversed(versions.lineage(db, self._session_id, version, "base"))
        left = (c for number in line if (c := restorable.get(number)) and c.id not in tried)
        return next(left, None) if len(tried) < _MAX_FALLBACKS else None

    async def _let_out(self, stream: Stream) -> bool:
        """The profile is the session's, since a pool serves several alike."""
        try:
            session = await self._db.read(sessions.get, self._session_id)
        except NotFound:
            return False
        access = self._context.jail.profiles.get(session.jail_profile).access
        return await self._context.pool.egress.serve(
            stream, Client(session.id, session.key_id, access)
        )
