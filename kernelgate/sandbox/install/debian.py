"""Unpacks Debian into a directory. The host's own apt sources are neither read nor changed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from kernelgate.sandbox.install.steps import install_packages, run

SUITE = "trixie"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def bootstrap(root: Path, options: Sequence[str], mirror: str | None) -> None:
    if not shutil.which("mmdebstrap") or not _KEYRING.exists():
        install_packages("mmdebstrap", "debian-archive-keyring", "gpg")
    # In a mount namespace of its own, a build that is killed leaves no mount behind.
    command = ["unshare", "--mount", "mmdebstrap", "--mode=root", f"--keyring={_KEYRING}"]
    run([*command, *options, SUITE, root, *([mirror] if mirror else [])])
