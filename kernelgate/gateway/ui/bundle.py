"""Builds and finds the page's bundle, which is named by the digest of its sources.

The wheel build runs this file before any dependency is installed, so it imports none.
"""

import hashlib
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

BUILD = (
    "npm ci --omit=dev --ignore-scripts --no-audit --no-fund --no-update-notifier && node build.js"
)
"""The command for `sh` that builds a copy of the sources, and leaves the bundle in `out`."""

_OLDEST_NODE = 18
_INPUTS = ("build.js", "package.json", "package-lock.json", "tsconfig.json", "src/**/*")
_GENERATED = Path("src/server/types.ts")
"""Only the type checker reads this file, so a bundle is the same with it and without."""


def digest(sources: Path) -> str:
    total = hashlib.sha256()
    for path in _inputs(sources):
        total.update(bytes(path) + hashlib.sha256((sources / path).read_bytes()).digest())
    return total.hexdigest()[:16]


def places(sources: Path, home: Path) -> tuple[Path, Path]:
    """Returns where a wheel has the bundle, and where `kernelgate setup` puts it."""
    name = digest(sources)
    return sources / "dist" / name, home / "notebook" / name


def find(candidates: Iterable[Path]) -> Path | None:
    return next((place for place in candidates if (place / "index.html").is_file()), None)


def host_has_node() -> bool:
    if not (shutil.which("node") and shutil.which("npm")):
        return False
    printed = subprocess.run(["node", "--version"], capture_output=True, text=True).stdout
    major = printed.removeprefix("v").partition(".")[0]
    return major.isdecimal() and int(major) >= _OLDEST_NODE


def build(sources: Path, target: Path, run_in: Callable[[Path], object]) -> None:
    """Builds the bundle in a copy of the sources, so they stay clean and `target` appears whole.

    `run_in` must run `BUILD` in the folder that it is given.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".build-", dir=target.parent) as scratch:
        for path in _inputs(sources):
            Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sources / path, scratch / path)
        run_in(Path(scratch))
        shutil.rmtree(target, ignore_errors=True)
        Path(scratch, "out").rename(target)


def _inputs(sources: Path) -> list[Path]:
    found = (path.relative_to(sources) for glob in _INPUTS for path in sources.glob(glob))
    # Editors leave hidden files and backups, which no wheel has.
    return sorted(
        path
        for path in set(found) - {_GENERATED}
        if (sources / path).is_file() and path.name[0] != "." and path.name[-1] != "~"
    )
