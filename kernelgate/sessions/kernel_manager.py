"""Keeps a session's live state: has a kernel when one is needed, saves it, and lets it go.

Every method here needs the session's turn.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator

from sqlalchemy import Connection

from kernelgate.accounts.meter import CpuMeter
from kernelgate.egress.connection import Stream
from kernelgate.egress.proxy import Client
from kernelgate.errors import CheckpointError, NotFound, SandboxError, Unavailable
from kernelgate.kernels.kernel import Kernel, Listener
from kernelgate.kernels.languages import Language
from kernelgate.kernels.link import Death
from kernelgate.schemas.executions import StateChange
from kernelgate.schemas.limits import Limits
from kernelgate.sessions import ledger
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.directory import Directory
from kernelgate.sessions.files.workspace import Workspace, recorded
from kernelgate.store import checkpoints, manifests, sessions
from kernelgate.store.checkpoints import CheckpointRecord
from kernelgate.store.journal import Journal
from kernelgate.store.manifests import Manifest

_IDLE_CPU_S = 0.02
_RETIRED = Death("stopped", "the kernel was stopped")

log = logging.getLogger(__name__)


class KernelManager:
    def __init__(
        self,
        context: Context,
        session_id: str,
        language: Language,
        meter: CpuMeter,
        hear: Listener,
        journal: Journal,
    ) -> None:
        self.kernel: Kernel | None = None
        self._journal = journal
        self.workspace = Workspace(context, session_id, journal)
        self.unsaved_s: float | None = None
        """How long cells have worked since the last checkpoint. None if none has."""
        self.stirred = False
        """Whether a message has passed since then, so that background work may be unsaved."""
        self._context = context
        self._db = context.store.db
        self._session_id = session_id
        self.language = language
        self._meter = meter
        self._hear = hear
        self._cpu_when_saved_s = 0.0
        self._traffic_when_saved = 0
        self._has_run_code = False
        self._storing: asyncio.Task[str | None] | None = None

    @property
    def awake(self) -> bool:
        return self.kernel is not None and self.kernel.alive

    @property
    def has_state(self) -> bool:
        """Whether the last kernel was more than a fresh one, and so may have been at work."""
        return self.unsaved_s is not None or self._has_run_code

    async def wake(self) -> Kernel:
        """Whatever is lost on the way is recorded, for the next cell's reply."""
        if self.kernel and self.kernel.alive:
            return self.kernel
        await self.bury()
        await self.settled()
        session = await self._db.read(sessions.get, self._session_id)
        checkpoint = await self._db.read(checkpoints.get, session.checkpoint_id)
        try:
            kernel, present = await self.start(checkpoint, session.limits)
            cause = "the kernel stopped before its state was saved"
            behind = session.state_version != (checkpoint.version if checkpoint else 0)
        except CheckpointError as error:
            kernel, present = await self.start(None, session.limits)
            checkpoint, behind, cause = None, True, f"the checkpoint is unusable: {error}"
        async with self.preparing(kernel), self.workspace.locked():
            if behind:
                usable = checkpoint is not None
                await self._db.write(ledger.fall_back, self._session_id, cause, usable=usable)
            await self._journal.try_flush()
            wanted = await self._db.read(recorded, self._session_id)
            directory = await self.workspace.lay_out(kernel, present, wanted)
            await self.catch_up(kernel, session.limits)
            self.adopt(kernel, directory, restored=checkpoint is not None)
        return kernel

    async def start(
        self, checkpoint: CheckpointRecord | None, limits: Limits
    ) -> tuple[Kernel, Manifest]:
        """A kernel in that checkpoint's state, or a fresh one, and the files that it has."""
        context, language = self._context, self.language
        session = await self._db.read(sessions.get, self._session_id)
        profile = context.jail.profiles.get(session.jail_profile)
        if checkpoint is None:
            kernel = await context.supply.fresh(language, limits, session.jail_profile)
            kernel.tunnels.serve(self._let_out)
            return kernel, {}
        present = await self._db.read(manifests.get, self._session_id, checkpoint.manifest)
        size = checkpoint.memory_bytes
        async with context.capacity.place(size), context.vault.unpacked(checkpoint) as unpacked:
            snapshot, layout = unpacked
            try:
                kernel = await Kernel.restore(context.jail, profile, language, limits, snapshot)
            except SandboxError as error:
                log.error("session %s: %s", self._session_id, error)
                raise CheckpointError("gVisor could not restore it") from error
        kernel.pages = layout
        kernel.tunnels.serve(self._let_out)
        async with self.preparing(kernel):
            await kernel.apply(limits)
        return kernel, present

    @contextlib.asynccontextmanager
    async def preparing(self, kernel: Kernel) -> AsyncIterator[None]:
        """Stops a kernel that is not the session's yet if the block fails."""
        try:
            async with kernel.starting():
                yield
        except SandboxError as error:
            log.error("session %s: %s", self._session_id, error)
            raise Unavailable("the session's kernel failed as it started") from error

    async def catch_up(self, kernel: Kernel, started_with: Limits) -> None:
        """Needs the workspace's lock. The limits may have been raised while the kernel started."""
        limits = (await self._db.read(sessions.get, self._session_id)).limits
        if limits != started_with:
            await kernel.apply(limits)

    def adopt(self, kernel: Kernel, directory: Directory, *, restored: bool) -> None:
        """Needs the workspace's lock. What it cost to start the kernel is not the user's."""
        kernel.link.take_cpu()
        self.kernel, self.unsaved_s, self.stirred = kernel, None, False
        self._cpu_when_saved_s, self._has_run_code = self._meter.total_s, restored
        self._traffic_when_saved = 0
        self.workspace.attach(directory)
        kernel.listen(self._hear)
        kernel.tunnels.serve(self._let_out)

    async def _let_out(self, stream: Stream) -> bool:
        """Needs no turn. The profile is the session's, since a pool serves several alike."""
        try:
            session = await self._db.read(sessions.get, self._session_id)
        except NotFound:
            return False
        access = self._context.jail.profiles.get(session.jail_profile).access
        return await self._context.supply.egress.serve(
            stream, Client(session.id, session.key_id, access)
        )

    async def release(self) -> None:
        """Stop the kernel without saving it."""
        async with self.workspace.locked():
            kernel, self.kernel = self.kernel, None
            self.workspace.attach(None)
        if kernel:
            await kernel.stop()
            self._meter.read(kernel)

    async def bury(self) -> StateChange | None:
        """If the kernel has died, record what the session falls back to."""
        death = self.kernel and self.kernel.link.death
        if not death:
            return None
        await self.release()
        await self.settled()
        return await self._db.write(ledger.fall_back, self._session_id, death.detail)

    async def recover(self) -> StateChange | None:
        """After a death, go back to the last checkpoint at once, and say what that came to."""
        change = await self.bury()
        if change and change.restored_from:
            with contextlib.suppress(Unavailable):
                await self.wake()
            change = (await self._db.read(sessions.get, self._session_id)).state_change
        return change

    async def protect(self) -> None:
        """Give the last cell its checkpoint, and wait until that is stored."""
        await self.bury()
        await self.settled()
        if self.unsaved_s is not None:
            await self.save()
            await self.settled()

    async def retire(self) -> str | None:
        """Stop the kernel once all that it has done is saved. If it cannot be, give the reason.

        The kernel is silenced from the moment that it will wake from. Whatever it printed or sent
        after that moment, it would print or send again.
        """
        await self.bury()
        await self.settled()
        kernel = self.kernel
        if kernel and not self._changed(kernel):
            with contextlib.suppress(SandboxError):
                async with self.workspace.locked(), kernel.silenced():
                    if not self._changed(kernel):
                        kernel.link.die(_RETIRED)
        if self.awake:
            await self.save(last=True)
            if problem := await self.settled():
                return problem
        await self.release()
        return None

    def _changed(self, kernel: Kernel) -> bool:
        """Whether the kernel may have done anything that its last checkpoint does not hold."""
        worked = self._meter.total_s - self._cpu_when_saved_s > _IDLE_CPU_S
        heard = self.stirred or kernel.tunnels.heard > self._traffic_when_saved
        return self.unsaved_s is not None or heard or (worked and self._has_run_code)

    async def save(self, *, last: bool = False) -> None:
        """Take a checkpoint. The kernel is free when this returns; `settled` gives the result."""
        await self.settled()
        if self.kernel and self.kernel.alive:
            taken = asyncio.Event()
            self._storing = self._context.tasks.start(self._save(self.kernel, taken, last))
            self._context.vault.expect(self._storing)
            await taken.wait()

    async def settled(self) -> str | None:
        """Wait until the last checkpoint is stored. Gives the reason if it was not."""
        return await asyncio.shield(self._storing) if self._storing else None

    async def _save(self, kernel: Kernel, taken: asyncio.Event, last: bool) -> str | None:
        vault, sandbox = self._context.vault, kernel.link.sandbox
        unsaved_s, self.unsaved_s, self.stirred = self.unsaved_s, None, False
        self._traffic_when_saved = kernel.tunnels.heard
        try:
            if not self._context.settings.checkpoints.enabled:
                raise CheckpointError("this server takes no checkpoints")
            async with (
                vault.room_for(sandbox.memory_bytes()) as directory,
                contextlib.AsyncExitStack() as held,
            ):
                await held.enter_async_context(self.workspace.locked())
                await self.workspace.collect(report=False)
                await self._journal.try_flush()
                record = await self._db.read(self._describe, kernel)
                await held.enter_async_context(kernel.silenced())
                await sandbox.checkpoint(directory)
                if not last:
                    await held.aclose()
                self._meter.read(kernel)
                self._cpu_when_saved_s, self._has_run_code = self._meter.total_s, True
                taken.set()
                kernel.pages = await vault.keep(record, directory, kernel.pages)
                if last:
                    kernel.link.die(_RETIRED)
        except (CheckpointError, SandboxError) as error:
            if self._context.settings.checkpoints.enabled:
                log.warning("session %s: no checkpoint: %s", self._session_id, error)
            # Still unsaved, but the count starts again, so that a full disk is not tried each cell.
            self.stirred = True
            if unsaved_s is not None:
                self.unsaved_s = self.unsaved_s or 0.0
            return str(error)
        finally:
            taken.set()
        return None

    def _describe(self, db: Connection, kernel: Kernel) -> CheckpointRecord:
        session = sessions.get(db, self._session_id)
        version = session.state_version
        first = version not in self._context.vault.restorable(db, session.id, [version])
        return CheckpointRecord(
            id=uuid.uuid4().hex,
            session_id=session.id,
            version=version,
            of_version=first and version > 0,
            manifest=session.manifest,
            runtime=kernel.link.sandbox.runtime.model_dump_json(),
            spec=kernel.link.sandbox.spec.model_dump_json(),
            memory_bytes=kernel.link.sandbox.memory_bytes(),
            created_at=time.time(),
        )
