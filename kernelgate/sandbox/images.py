"""Runtime images: immutable root file systems, named by the digest of their contents.

<home>/images/<digest>/rootfs, recipe
<home>/images/current       a link to the image that new sandboxes get
<home>/pins/<server>        the digests that one data directory still needs
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import HostError
from kernelgate.settings import Settings
from kernelgate.settings.contents import BakeSettings

BAKED = "etc/kernelgate-baked.json"
"""The file in an image that records the setting `packages.bake` with which it was made."""


@dataclass(frozen=True)
class Image:
    """One root file system for sandboxes."""

    digest: str
    root: Path

    @property
    def baked(self) -> BakeSettings:
        """The operator's packages that were added to this image."""
        record = self.root / BAKED
        return BakeSettings.model_validate_json(record.read_text() if record.exists() else "{}")


class Images:
    """The images in one home directory. An image's `recipe` is the digest of what built it."""

    def __init__(self, home: Path) -> None:
        self.directory = home / "images"
        self.pins = home / "pins"

    def get(self, digest: str) -> Image | None:
        root = self.directory / digest / "rootfs"
        return Image(digest, root.resolve()) if root.is_dir() else None

    def current(self) -> Image | None:
        return self.get((self.directory / "current").resolve().name)

    def built_from(self, recipe: str) -> Image | None:
        folders = (f for f in self._folders() if (f / "recipe").read_text() == recipe)
        return next((self.get(folder.name) for folder in folders), None)

    def forget_recipes(self) -> None:
        """Makes `setup` build anew. The old images stay for as long as something refers to them."""
        for folder in self._folders():
            (folder / "recipe").write_text("")

    def add(self, built: Path, recipe: str) -> Image:
        """Moves `built`, a folder that holds `rootfs`, into place."""
        digest = tree_digest(built / "rootfs", contents=True)
        if self.get(digest) is None:
            (built / "recipe").write_text(recipe)
            built.chmod(0o755)
            os.sync()
            built.rename(self.directory / digest)
        (self.directory / digest / "recipe").write_text(recipe)
        return Image(digest, self.directory / digest / "rootfs")

    def make_current(self, image: Image) -> None:
        link = self.directory / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(image.digest)
        link.replace(self.directory / "current")

    def pin(self, data_dir: Path, digests: Collection[str]) -> None:
        """Keeps exactly these images for this data directory, for as long as it exists."""
        if self.pins.is_dir():
            name = f"{os.geteuid()}-{hashlib.sha256(bytes(data_dir)).hexdigest()[:16]}"
            staged = self.pins / f".{name}"
            staged.write_text(json.dumps({"data_dir": str(data_dir), "images": sorted(digests)}))
            staged.replace(self.pins / name)

    def data_directories(self) -> Iterator[Path]:
        """Yields the data directories that have pinned images here."""
        for path in self.pins.glob("[!.]*"):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                yield Path(json.loads(path.read_text())["data_dir"])

    def prune(self, *kept: Image) -> Iterator[Path]:
        """Deletes the images that nothing refers to, and yields each before it goes."""
        needed = {(self.directory / "current").resolve().name, *(image.digest for image in kept)}
        for path in self.pins.glob("[!.]*"):
            try:
                pin = json.loads(path.read_text())
                if Path(pin["data_dir"]).is_dir():
                    needed.update(pin["images"])
                    continue
            except (OSError, ValueError, KeyError, TypeError):
                continue
            path.unlink()
        for folder in self._folders():
            if folder.name not in needed:
                yield folder
                shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}")))

    def _folders(self) -> list[Path]:
        return [f for f in self.directory.glob("*") if re.fullmatch("[0-9a-f]{64}", f.name)]


def chosen(settings: Settings) -> Image:
    """Returns the operator's own image, or else the one that `kernelgate setup` built last."""
    if settings.image is None:
        # A cluster's worker may have fetched one into its data directory.
        if not Images(settings.home).current() and (image := Images(settings.data).current()):
            return image
        if image := Images(settings.home).current():
            _check_baked(image, settings.packages.bake)
            return image
        raise HostError(
            f"there is no runtime image in {settings.home}. Run `sudo kernelgate setup`"
        )
    if settings.packages.bake.wanted:
        raise HostError("`packages.bake` cannot add to an image of your own, which `image` names")
    root = settings.image.resolve()
    if root == Path("/"):
        raise HostError("the setting `image` names the host's own root, which no sandbox may see")
    for needed in ("srv", "proc", "tmp"):
        if not (root / needed).is_dir():
            raise HostError(f"the image {root} is not a root file system: it has no /{needed}")
    # Reading gigabytes at every start is too slow, and sizes and times reveal an edit as well.
    return Image(tree_digest(root, contents=False), root)


def _check_baked(image: Image, bake: BakeSettings) -> None:
    if bake.wanted and bake != image.baked:
        raise HostError(
            "the runtime image lacks what `packages.bake` names. "
            "Run `sudo kernelgate setup` with the same settings"
        )


def tree_digest(root: Path, *, contents: bool) -> str:
    """Returns a digest of a tree. Without `contents`, a file counts by its size and time."""
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(root):
        folders.sort()
        for name in sorted(folders + files):
            path = os.path.join(parent, name)
            status = os.lstat(path)
            detail: object = None
            if stat.S_ISLNK(status.st_mode):
                detail = os.readlink(path)
            elif stat.S_ISREG(status.st_mode) and contents:
                with open(path, "rb") as file:
                    detail = hashlib.file_digest(file, "sha256").hexdigest()
            elif stat.S_ISREG(status.st_mode):
                detail = (status.st_size, status.st_mtime_ns)
            digest.update(ascii((path[len(str(root)) :], status.st_mode, detail)).encode())
    return digest.hexdigest()
