"""Shares what a checkpoint needs to be restored, through the blob store.

A checkpoint's *runtime* names the image, the staged guest code and the runsc that made it. Each is
published by its digest, for workers that lack it.
"""

import asyncio
import contextlib
import logging
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import zstandard
from pydantic import BaseModel
from sqlalchemy import Connection

from kernelgate.errors import StorageError
from kernelgate.sandbox import images, releases
from kernelgate.sandbox.images import Images, tree_digest
from kernelgate.sandbox.recipes import Recipe
from kernelgate.sandbox.sandbox import Runtime
from kernelgate.schemas.records import Record
from kernelgate.settings import Settings
from kernelgate.store import checkpoints, holdings, records, workers
from kernelgate.store.store import Store

_IMAGE, _GUEST, _RUNSC = "runtime-image", "runtime-guest", "runtime-runsc"
_PIECE_BYTES = 32 << 20

log = logging.getLogger(__name__)


class Archive(BaseModel):
    """The record of one published folder: an image, a staged guest or a runsc."""

    blobs: list[str]
    """The pieces of the folder's tar file, each compressed."""
    contents: str
    """The digest of the tree's contents. An operator's own image is not named by that."""
    published_at: float
    version: str = ""
    """The release's version, if the archive holds a runsc."""
    recipe: Recipe = frozenset()
    """What the image was built from, if the archive holds an image."""


def published_runsc(db: Connection) -> dict[str, str]:
    """Returns the version of each build of runsc that a worker can fetch."""
    return {r.name: Archive.model_validate_json(r.value).version for r in records.page(db, _RUNSC)}


class Runtimes:
    """Publishes this machine's images, guests and runsc, and fetches those of other machines."""

    def __init__(self, store: Store, settings: Settings, own: str | None = None) -> None:
        self._store = store
        self._settings = settings
        self._own = Runtime.model_validate_json(own) if own else None
        self._fetched = Images(settings.data)
        self._guests = settings.data / "guest"
        self._releases = releases.Releases(settings.data / releases.FOLDER)
        self._fetching = asyncio.Lock()

    async def publish_own(self) -> None:
        assert self._own
        await self.publish_guest(self._guests / self._own.guest)
        await self.publish_runsc(self._settings.data)
        if self._settings.cluster.publish_image:
            image = await asyncio.to_thread(images.chosen, self._settings)
            await self._publish(_IMAGE, image.digest, image.root, recipe=image.recipe)

    async def publish_guest(self, staged: Path) -> None:
        await self._publish(_GUEST, staged.name, staged)

    async def publish_runsc(self, data_dir: Path) -> None:
        """Publishes the copies of runsc in that directory that a worker or a checkpoint uses."""
        runtimes = await self._store.db.read(_runtimes_in_use)
        for runsc in releases.Releases(data_dir / releases.FOLDER):
            if any(runtime.runsc == runsc.version for runtime in runtimes):
                await self._publish(_RUNSC, runsc.build, runsc.path.parent, runsc.version)

    async def fetch_newest_image(self) -> None:
        """Fetches the newest published image that suits this worker, if there is one."""
        published = await self._store.db.read(records.page, _IMAGE)
        suitable = [record for record in published if images.suits(_recipe(record), self._settings)]
        if newest := max(suitable, key=_published_at, default=None):
            await self._fetch(_IMAGE, newest.name, self._fetched.directory / newest.name / "rootfs")
            if self._fetched.get(newest.name):
                image = self._fetched.record_recipe(newest.name, _recipe(newest))
                self._fetched.make_current(image)

    async def fetch_all(self, runtimes: Iterable[str]) -> bool:
        """Fetches the parts of these runtimes that are missing here. Returns True if it got any.

        A part that was never published is skipped, and its checkpoints stay unusable.
        """
        fetched = False
        for runtime in map(Runtime.model_validate_json, runtimes):
            wanted = [(_GUEST, runtime.guest, self._guests / runtime.guest)]
            own = self._own and self._own.image == runtime.image
            if not own and not Images(self._settings.home).get(runtime.image):
                root = self._fetched.directory / runtime.image / "rootfs"
                wanted.append((_IMAGE, runtime.image, root))
            if build := await self._missing_runsc(runtime):
                wanted.append((_RUNSC, build, self._releases.directory / build))
            for kind, digest, destination in wanted:
                fetched |= await self._fetch(kind, digest, destination)
        return fetched

    async def withdraw_unused(self) -> None:
        """Deletes published and fetched parts that no worker or checkpoint refers to.

        The newest image always stays.
        """

        def withdraw(db: Connection) -> tuple[set[str], list[str]]:
            runtimes = _runtimes_in_use(db)
            used = {digest for runtime in runtimes for digest in (runtime.image, runtime.guest)}
            versions = {runtime.runsc for runtime in runtimes}
            used.update(build for build, its in published_runsc(db).items() if its in versions)
            used.update(r.name for r in sorted(records.page(db, _IMAGE), key=_published_at)[-1:])
            orphans = []
            for record in [r for kind in (_IMAGE, _GUEST, _RUNSC) for r in records.page(db, kind)]:
                if record.name not in used:
                    records.pop(db, record.kind, record.name)
                    orphans += holdings.release(db, f"{record.kind}:{record.name}")
            return used, orphans

        used, orphans = await self._store.db.write(withdraw)
        await self._store.delete_blobs(orphans)
        async with self._fetching:
            for folder in self._fetched.directory.glob("*"):
                if folder.name not in used and not folder.is_symlink():
                    await asyncio.to_thread(shutil.rmtree, folder)

    async def _missing_runsc(self, runtime: Runtime) -> str | None:
        """Returns the build of runsc to fetch for the runtime, or None if none is to be fetched.

        That is the runtime's own build, or else one of the same version.
        """
        is_own = self._own and (self._own.runsc, self._own.build) == (runtime.runsc, runtime.build)
        if is_own or self._releases.get(runtime.build):
            return None
        published = await self._store.db.read(published_runsc)
        if runtime.build in published:
            return runtime.build
        if any(runsc.version == runtime.runsc for runsc in self._releases):
            return None
        return next((build for build, its in published.items() if its == runtime.runsc), None)

    async def _publish(
        self, kind: str, digest: str, root: Path, version: str = "", recipe: Recipe = frozenset()
    ) -> None:
        """Stores the folder `root` as an archive under that digest, unless one is there."""
        db, sizes = self._store.db, dict[str, int]()
        if await db.read(records.get, kind, digest):
            return
        tar = await asyncio.create_subprocess_exec(
            "tar", "--create", f"--directory={root}", ".", stdout=subprocess.PIPE, limit=1 << 22
        )
        try:
            assert tar.stdout
            while piece := await _next_piece(tar.stdout):
                packed = await asyncio.to_thread(zstandard.compress, piece, 1)
                sizes[await asyncio.to_thread(self._store.blobs.put, packed)] = len(packed)
            if await tar.wait():
                raise StorageError(f"cannot pack {root}")
        finally:
            with contextlib.suppress(ProcessLookupError):
                tar.kill()
        contents = digest
        if kind == _IMAGE and self._settings.image:
            contents = await asyncio.to_thread(tree_digest, root, contents=True)
        archive = Archive(
            blobs=[*sizes],
            contents=contents,
            published_at=time.time(),
            version=version,
            recipe=recipe,
        )
        record = Record(kind=kind, name=digest, value=archive.model_dump_json())

        def register(db: Connection) -> bool:
            first = records.put(db, record, replace=False) is record
            if first:
                holdings.register(db, "runtime", kind, sizes)
                holdings.hold(db, f"{kind}:{digest}", sizes)
            return first

        if await db.write(register):
            log.info("published the %s %s", kind, digest)
        else:
            await self._store.delete_blobs(sizes)

    async def _fetch(self, kind: str, digest: str, destination: Path) -> bool:
        """Unpacks an archive at `destination`. Returns False if it is there, or is unpublished."""
        if destination.is_dir():  # noqa: ASYNC240
            return False
        async with self._fetching:
            record = await self._store.db.read(records.get, kind, digest)
            if record is None:
                return False
            try:
                await asyncio.to_thread(
                    self._unpack, Archive.model_validate_json(record.value), destination
                )
            except (OSError, zstandard.ZstdError) as error:
                raise StorageError(f"cannot fetch the {kind} {digest}: {error}") from error
        return True

    def _unpack(self, archive: Archive, destination: Path) -> None:
        if destination.is_dir():
            return
        with tempfile.TemporaryDirectory(prefix="fetch-", dir=self._settings.data) as scratch:
            root = Path(scratch, "root")
            root.mkdir()
            command = ["tar", "--extract", "--same-permissions", "--no-same-owner", f"-C{root}"]
            with subprocess.Popen(command, stdin=subprocess.PIPE) as tar:
                assert tar.stdin
                for blob in archive.blobs:
                    tar.stdin.write(zstandard.decompress(self._store.blobs.get(blob)))
            if tar.returncode or not tree_digest(root, contents=True).startswith(archive.contents):
                raise OSError("its contents do not match its digest")
            destination.parent.mkdir(parents=True, exist_ok=True)
            root.rename(destination)


def _runtimes_in_use(db: Connection) -> list[Runtime]:
    texts = {*checkpoints.runtimes(db), *(worker.runtime for worker in workers.listing(db))}
    return [*map(Runtime.model_validate_json, texts)]


async def _next_piece(stream: asyncio.StreamReader) -> bytes:
    try:
        return await stream.readexactly(_PIECE_BYTES)
    except asyncio.IncompleteReadError as end:
        return end.partial


def _recipe(record: Record) -> Recipe:
    """Returns a published image's recipe. Only an operator's own is not named by its contents."""
    archive = Archive.model_validate_json(record.value)
    return archive.recipe if archive.contents == record.name else images.OPERATORS


def _published_at(record: Record) -> float:
    return Archive.model_validate_json(record.value).published_at
