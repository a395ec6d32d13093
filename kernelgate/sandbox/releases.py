"""Copies of gVisor, which never change, since only the runsc that made a checkpoint can restore it.

<directory>/<build>/runsc, gvisor-bin/, version     `build` is the digest of these
<directory>/current                                 a link to the one that was chosen last
<directory>/source                                  the fingerprint of its originals
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from kernelgate.sandbox.images import tree_digest
from kernelgate.sandbox.tools import SIDECARS, Runsc

FOLDER = "gvisor"
"""The name of this directory, both in a data directory and among the tools of `setup`."""


class Releases:
    """A directory of copies of runsc, one of which is marked as current."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __iter__(self) -> Iterator[Runsc]:
        return filter(None, (self.get(folder.name) for folder in sorted(self.directory.glob("*"))))

    def get(self, build: str) -> Runsc | None:
        folder = self.directory / build
        if re.fullmatch("[0-9a-f]{16}", build):
            with contextlib.suppress(OSError):
                return Runsc(folder / "runsc", (folder / "version").read_text(), build)
        return None

    def current(self) -> Runsc | None:
        return self.get((self.directory / "current").resolve().name)

    def current_is_copy_of(self, runsc: Runsc) -> bool:
        try:
            return (self.directory / "source").read_text() == runsc.fingerprint()
        except OSError:
            return False

    def add(self, runsc: Runsc) -> Runsc:
        """Copies a runsc and its sidecars into this directory, and returns the copy."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".copy-", dir=self.directory) as scratch:
            draft = Path(scratch, "draft")
            (draft / SIDECARS).mkdir(parents=True)
            (draft / SIDECARS).chmod(0o755)
            (draft / "version").write_text(runsc.version)
            (draft / "version").chmod(0o644)
            copies = {draft / SIDECARS / path.name: path for path in runsc.sidecars()}
            for copy, original in {draft / "runsc": runsc.path, **copies}.items():
                shutil.copyfile(original, copy)
                copy.chmod(0o755)
            for path in (*draft.rglob("*"), draft):
                _sync(path)
            draft.chmod(0o755)
            folder = self.directory / tree_digest(draft, contents=True)[:16]
            if not folder.exists():
                draft.rename(folder)
        return Runsc(folder / "runsc", runsc.version, folder.name)

    def make_current(self, copy: Runsc, fingerprint: str = "") -> None:
        """Marks `copy` as current. `fingerprint` identifies the files that it was copied from."""
        link = self.directory / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(copy.build)
        (self.directory / "source").unlink(missing_ok=True)
        link.replace(self.directory / "current")
        (self.directory / "source").write_text(fingerprint)

    def keep(self, runsc: Runsc) -> Runsc:
        """Makes a copy of `runsc` the current one. Its files are read only if they have changed."""
        current = self.current()
        if current and (current == runsc or self.current_is_copy_of(runsc)):
            return current
        fingerprint = runsc.fingerprint()
        copy = self.add(runsc)
        if runsc.fingerprint() != fingerprint:
            raise OSError(f"{runsc.path} changed while it was being copied")
        self.make_current(copy, fingerprint)
        return copy

    def prune(self, builds: Collection[str]) -> Iterator[Path]:
        """Deletes all copies but `builds` and the current one, and yields each before it goes."""
        for unfinished in self.directory.glob(".*"):
            shutil.rmtree(unfinished, ignore_errors=True)
        for runsc in list(self):
            if runsc.build not in builds and runsc != self.current():
                yield runsc.path.parent
                shutil.rmtree(runsc.path.parent.rename(self.directory / f".{runsc.build}"))


def installed(home: Path) -> Releases:
    """Returns the copies that `setup` downloaded or found on PATH."""
    return Releases(home / "tools" / FOLDER)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
