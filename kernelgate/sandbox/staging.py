"""Stages what a sandbox sees at /srv: the guest package and the kernelspecs, and nothing else."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from kernelgate import resources
from kernelgate.guest.machine.mounts import HOST_FOLDER
from kernelgate.sandbox import datasets
from kernelgate.sandbox.images import tree_digest

GUEST_ROOT = "/srv"
_LEFT_OUT = shutil.ignore_patterns("__pycache__", "node_modules", "image", ".*")


def stage(directory: Path, kernelspecs: Iterable[Path]) -> Path:
    """Copies the guest package and the kernelspecs to `directory/<digest>`, and returns that.

    A copy never changes, since checkpoints refer to it.
    """
    draft = directory / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(resources.PACKAGE / "guest", draft / "kernelgate/guest", ignore=_LEFT_OUT)
    for folder in kernelspecs:
        shutil.copytree(folder, draft / "kernelspecs" / folder.name, ignore=_LEFT_OUT)
    for mount_point in (datasets.FOLDER, Path(HOST_FOLDER).name):
        (draft / mount_point).mkdir()
    for path in (draft, *draft.rglob("*")):
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    staged = directory / tree_digest(draft, contents=True)[:16]
    if staged.exists():
        shutil.rmtree(draft)
    else:
        draft.rename(staged)
    return staged


def guest_command(module: str) -> tuple[str, ...]:
    """Returns the command that runs a guest module's `main` inside a sandbox."""
    start = f"import sys; sys.path.append({GUEST_ROOT!r}); import {module} as m; m.main()"
    return ("python3", "-I", "-c", start)
