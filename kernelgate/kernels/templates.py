"""A template is the checkpoint of a kernel that has loaded its libraries and run nothing else."""

import asyncio
import shutil
import uuid
from dataclasses import dataclass

from sqlalchemy import Connection

from kernelgate.errors import CheckpointError, SandboxError
from kernelgate.kernels.kernel import Kernel
from kernelgate.kernels.languages import Language
from kernelgate.sandbox.jail import Jail, Snapshot
from kernelgate.sandbox.profile import Profile
from kernelgate.schemas.limits import Limits
from kernelgate.schemas.messages import Message
from kernelgate.store import holdings, pages
from kernelgate.store.blobs import require_room
from kernelgate.store.store import Store

_WARM_UP_DEADLINE_S = 180


@dataclass(frozen=True)
class Template:
    holder: str
    snapshot: Snapshot
    """Kept unpacked, so that a clone costs a restore and no more."""
    layout: pages.Layout
    """Stored too, so that its clones' checkpoints share its pages."""
    has_files: bool
    """Whether warming up left any in the working directory."""


def holder_prefix(worker_id: str | None) -> str:
    return f"template:{worker_id or 'local'}:"


async def build(
    jail: Jail, store: Store, profile: Profile, language: Language, limits: Limits
) -> Template:
    directory = jail.scratch_path()
    kernel = await Kernel.boot(jail, profile, language, limits)
    try:
        async with kernel.starting():
            await _warm_up(kernel)
        require_room(jail.scratch, 2 * kernel.memory_bytes())
        async with kernel.silenced():
            await kernel.checkpoint(directory)
        changes = await kernel.files.scan(_discard_bytes)
        await kernel.stop()
        layout, _ = await asyncio.to_thread(pages.pack, store.blobs, directory, None)
        holder = holder_prefix(store.lease.worker_id) + uuid.uuid4().hex
        await store.db.write(_hold, holder, layout)
    except BaseException as error:
        await kernel.stop()
        await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
        if isinstance(error, OSError):
            raise CheckpointError(str(error)) from error
        raise
    snapshot = Snapshot(directory, kernel.runtime, kernel.spec)
    return Template(holder, snapshot, layout, bool(changes.changed or changes.skipped))


async def rehearse(clone: Kernel, template: Template) -> None:
    """Takes a first cell's steps ahead of it, since a restored sandbox maps each page on use."""
    traits = clone.language.traits.kernel
    for code, silent in ((traits.rehearsal_cell, False), (traits.rehearsal, True)):
        if code:
            reply = await clone.ask(Message.execute_request(code, silent=silent))
            if traits.rehearsal_cell and reply.content.get("status") != "ok":
                raise SandboxError(f"its rehearsal failed: {reply.content.get('evalue')}")
    # A scan reports each file once, and that report must be the session's.
    if not template.has_files:
        await clone.files.scan(_discard_bytes)


async def discard(store: Store, template: Template) -> None:
    """The pages that checkpoints share with it stay."""
    await store.delete_blobs(await store.db.write(holdings.release, template.holder))
    await asyncio.to_thread(shutil.rmtree, template.snapshot.directory, ignore_errors=True)


async def discard_left_over(store: Store) -> None:
    for holder in await store.db.read(holdings.holders, holder_prefix(store.lease.worker_id)):
        await store.delete_blobs(await store.db.write(holdings.release, holder))


async def _warm_up(kernel: Kernel) -> None:
    if name := kernel.language.traits.kernel.warm_up:
        code = await asyncio.to_thread((kernel.language.folder / name).read_text, "utf-8-sig")
        reply = await kernel.ask(Message.execute_request(code, silent=True), _WARM_UP_DEADLINE_S)
        if reply.content.get("status") != "ok":
            raise SandboxError(f"{name} failed: {reply.content.get('evalue')}")


async def _discard_bytes(_: bytes) -> None:
    pass


def _hold(db: Connection, holder: str, layout: pages.Layout) -> None:
    sizes = {pack.blob: pack.size for pack in layout.packs}
    holdings.register(db, "pages", holder, sizes)
    holdings.hold(db, holder, sizes)
