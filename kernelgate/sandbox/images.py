"""Runtime images: immutable root file systems, named by the digest of their contents.

<home>/images/<digest>/rootfs, recipe
<home>/images/current       a link to the image that `setup` built last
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
from kernelgate.sandbox import recipes
from kernelgate.sandbox.recipes import Recipe
from kernelgate.settings import Settings
from kernelgate.settings.contents import BakeSettings

BAKED = "etc/kernelgate-baked.json"
"""The file in an image that records the setting `packages.bake` with which it was made."""
OPERATORS: Recipe = frozenset({"operator"})
"""Stands for the recipe of an operator's own image, which suits any server."""


@dataclass(frozen=True)
class Image:
    """One root file system for sandboxes."""

    digest: str
    root: Path
    recipe: Recipe

    @property
    def baked(self) -> BakeSettings:
        """The operator's packages that were added to this image."""
        record = self.root / BAKED
        return BakeSettings.model_validate_json(record.read_text() if record.exists() else "{}")


class Images:
    """The images in one home directory, or those that a worker fetched into its data directory."""

    def __init__(self, home: Path) -> None:
        self.directory = home / "images"
        self.pins = home / "pins"

    def __iter__(self) -> Iterator[Image]:
        """Yields the current image, and then the others from the newest to the oldest."""
        current = self.current()
        folders = sorted(self._folders(), key=lambda folder: -folder.stat().st_mtime_ns)
        others = (self.get(folder.name) for folder in folders)
        return filter(None, [current, *(image for image in others if image != current)])

    def get(self, digest: str) -> Image | None:
        root, record = self.directory / digest / "rootfs", self.directory / digest / "recipe"
        recipe = frozenset(record.read_text().splitlines() if record.exists() else ())
        return Image(digest, root.resolve(), recipe) if root.is_dir() else None

    def current(self) -> Image | None:
        return self.get((self.directory / "current").resolve().name)

    def built_from(self, recipe: Recipe) -> Image | None:
        return next((image for image in self if image.recipe == recipe), None)

    def add(self, built: Path, recipe: Recipe) -> Image:
        """Moves `built`, a folder that holds `rootfs`, into place."""
        digest = tree_digest(built / "rootfs", contents=True)
        if self.get(digest) is None:
            built.chmod(0o755)
            os.sync()
            built.rename(self.directory / digest)
        return self.record_recipe(digest, recipe)

    def record_recipe(self, digest: str, recipe: Recipe) -> Image:
        folder = self.directory / digest
        (folder / "next").write_text("".join(f"{line}\n" for line in sorted(recipe)))
        (folder / "next").replace(folder / "recipe")
        return Image(digest, (folder / "rootfs").resolve(), recipe)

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


def suits(recipe: Recipe, settings: Settings) -> bool:
    """Returns whether a worker with these settings may use another's image of that recipe."""
    return recipe == OPERATORS or recipes.wanted(settings, settings.packages.bake) <= recipe


def installed(settings: Settings) -> Image | None:
    """Returns the image in `home` that was built for this code and these settings, if there is one.

    It has the packages that the settings bake. If they bake none, it has those of the last `setup`.
    """
    images, bake = Images(settings.home), settings.packages.bake
    if not bake.wanted and (current := images.current()):
        bake = current.baked
    recipe = recipes.wanted(settings, bake)
    return next((image for image in images if recipe <= image.recipe and image.baked == bake), None)


def chosen(settings: Settings) -> Image:
    """Returns the image for new sandboxes.

    That is the operator's own, or else one that `setup` built or a worker fetched. An image of
    another recipe is never used, since it would bring back faults that this release fixes.
    """
    if settings.image is None:
        if image := installed(settings):
            return image
        if settings.clustered:
            fetched = Images(settings.data).current()
            if fetched and suits(fetched.recipe, settings):
                return fetched
        raise HostError(f"{_mismatch(settings)}. Run `sudo kernelgate setup` with these settings")
    if settings.packages.bake.wanted:
        raise HostError("`packages.bake` cannot add to an image of your own, which `image` names")
    root = settings.image.resolve()
    if root == Path("/"):
        raise HostError("the setting `image` names the host's own root, which no sandbox may see")
    for needed in ("srv", "proc", "tmp"):
        if not (root / needed).is_dir():
            raise HostError(f"the image {root} is not a root file system: it has no /{needed}")
    # Reading gigabytes at every start is too slow, and sizes and times reveal an edit as well.
    return Image(tree_digest(root, contents=False), root, OPERATORS)


def _mismatch(settings: Settings) -> str:
    """Says why no installed image suits these settings."""
    current = Images(settings.home).current()
    if current is None:
        return f"there is no runtime image in {settings.home}"
    if recipes.base(settings) <= current.recipe:
        return "the runtime image lacks what `packages.bake` names"
    return "the runtime image was built for another release of kernelgate, or other kernelspecs"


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
