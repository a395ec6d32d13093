"""Keeps templates in the data directory, so that a server that starts again need not rebuild them.

    templates/<name>/checkpoint/     as runsc wrote it, so that a clone costs a restore and no more
    templates/<name>/template.json   written last

Their pages are in the blob store too, so that the checkpoints of their clones can share them.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection
from xxhash import xxh3_128

from kernelgate.errors import CheckpointError
from kernelgate.sandbox.jail import Snapshot
from kernelgate.sandbox.sandbox import Runtime, Spec
from kernelgate.store import holdings, pages
from kernelgate.store.store import Store

_MAX_KEPT = 12
_LIFETIME_S = 7 * 86400
"""An older template is not reused at a start, since all its clones share one address layout."""
_RECORD = "template.json"
_CHECKPOINT = "checkpoint"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Template:
    """A template that is ready to be cloned. `layout` lists its pages in the blob store."""

    name: str
    snapshot: Snapshot
    layout: pages.Layout
    has_files: bool
    """Whether warming up left any files in the working directory."""


class _TemplateRecord(BaseModel):
    """The contents of `template.json`. `digest` covers the checkpoint's files."""

    runtime: Runtime
    spec: Spec
    has_files: bool
    made_at: float
    digest: str
    layout: pages.Layout | None = None


def holder_prefix(worker_id: str | None) -> str:
    """Returns how the names begin under which a worker's templates hold their blobs."""
    return f"template:{worker_id or 'local'}:"


class TemplateStore:
    """Saves, loads and deletes templates. A name is the caller's digest of all that made one."""

    def __init__(self, directory: Path, store: Store) -> None:
        self._directory = directory
        self._store = store

    async def open(self, runtime: Runtime) -> None:
        """Deletes the templates that are old, unfinished or of another runtime."""
        kept = {self._holder(name) for name in await asyncio.to_thread(self._prune, runtime)}
        for holder in await self._store.db.read(holdings.holders, self._holder("")):
            if holder not in kept:
                await self._release(holder)

    async def load(self, name: str) -> Template | None:
        """Returns the template of that name, or None if it is missing or damaged."""
        record = await asyncio.to_thread(self._read, name)
        if record is None:
            return None
        try:
            if await asyncio.to_thread(self._digest, name) != record.digest:
                raise OSError("its files are damaged")
            return await self._activate(name, record)
        except OSError as error:
            log.warning("a kept template is given up: %s", error)
            await self.discard(name)
            return None

    async def make(
        self, name: str, save: Callable[[Path], Awaitable[tuple[Snapshot, bool]]]
    ) -> Template:
        """Builds a template, replacing any of that name.

        `save` writes a checkpoint into the given directory, and returns it and `has_files`.
        """
        await self.discard(name)
        try:
            await asyncio.to_thread((self._directory / name).mkdir, parents=True)
            saved, has_files = await save(self._directory / name / _CHECKPOINT)
            digest = await asyncio.to_thread(self._digest, name)
            record = _TemplateRecord(
                runtime=saved.runtime,
                spec=saved.spec,
                has_files=has_files,
                made_at=time.time(),
                digest=digest,
            )
            return await self._activate(name, record)
        except BaseException as error:
            await asyncio.to_thread(shutil.rmtree, self._directory / name, ignore_errors=True)
            if isinstance(error, OSError):
                raise CheckpointError(str(error)) from error
            raise

    async def discard(self, name: str) -> None:
        """Deletes a template. The pages that checkpoints share with it stay."""
        await asyncio.to_thread(shutil.rmtree, self._directory / name, ignore_errors=True)
        await self._release(self._holder(name))

    async def _activate(self, name: str, record: _TemplateRecord) -> Template:
        """Puts a template into use, and stores its pages unless the blob store still has them."""
        checkpoint, holder = self._directory / name / _CHECKPOINT, self._holder(name)
        layout = record.layout
        if layout is None or not await self._store.db.write(_hold_again, holder, layout):
            await self._release(holder)
            layout, _ = await asyncio.to_thread(pages.pack, self._store.blobs, checkpoint, None)
            await self._store.db.write(_hold_new, holder, layout)
        await asyncio.to_thread(self._write, name, record.model_copy(update={"layout": layout}))
        snapshot = Snapshot(checkpoint, record.runtime, record.spec)
        return Template(name, snapshot, layout, record.has_files)

    def _holder(self, name: str) -> str:
        return holder_prefix(self._store.lease.worker_id) + name

    async def _release(self, holder: str) -> None:
        await self._store.delete_blobs(await self._store.db.write(holdings.release, holder))

    def _prune(self, runtime: Runtime) -> list[str]:
        """Deletes the unusable and least recently used templates, and returns the others' names."""
        kept: list[str] = []
        folders = sorted(self._directory.glob("*"), key=os.path.getmtime, reverse=True)
        for folder in folders:
            record = self._read(folder.name)
            if (
                record
                and record.runtime.host_parts() == runtime.host_parts()
                and time.time() - record.made_at < _LIFETIME_S
                and len(kept) < _MAX_KEPT
            ):
                kept.append(folder.name)
            else:
                shutil.rmtree(folder, ignore_errors=True)
        return kept

    def _read(self, name: str) -> _TemplateRecord | None:
        with contextlib.suppress(OSError, ValidationError):
            return _TemplateRecord.model_validate_json(
                (self._directory / name / _RECORD).read_bytes()
            )
        return None

    def _write(self, name: str, record: _TemplateRecord) -> None:
        """Writes the record without syncing: a damaged template fails its digest and is rebuilt."""
        draft = self._directory / name / uuid.uuid4().hex
        draft.write_text(record.model_dump_json())
        draft.replace(draft.with_name(_RECORD))

    def _digest(self, name: str) -> str:
        digest = xxh3_128()
        for path in sorted((self._directory / name / _CHECKPOINT).iterdir()):
            with open(path, "rb") as file:
                while data := file.read(1 << 20):
                    digest.update(data)
        return digest.hexdigest()


def _hold_new(db: Connection, holder: str, layout: pages.Layout) -> None:
    sizes = {pack.blob: pack.size for pack in layout.packs}
    holdings.register(db, "pages", holder, sizes)
    holdings.hold(db, holder, sizes)


def _hold_again(db: Connection, holder: str, layout: pages.Layout) -> bool:
    """Holds the pages that an earlier start stored. Returns False if any of them is gone."""
    names = {pack.blob for pack in layout.packs}
    present = holdings.all_present(db, names)
    if present:
        holdings.hold(db, holder, names - set(holdings.held_by(db, holder)))
    return present
