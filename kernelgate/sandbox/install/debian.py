"""Unpacks Debian into a directory. The host's own apt sources are neither read nor changed."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from kernelgate.sandbox.install.steps import install_packages, run

SUITE = "trixie"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def sources(mirror: str | None) -> str:
    """The sources.list that `bootstrap` works from."""
    if mirror:
        return f"{mirror}\n" if mirror.startswith("deb ") else f"deb {mirror} {SUITE} main\n"
    return (
        f"deb http://deb.debian.org/debian {SUITE} main\n"
        f"deb http://deb.debian.org/debian {SUITE}-updates main\n"
        f"deb http://deb.debian.org/debian-security {SUITE}-security main\n"
    )


def bootstrap(root: Path, options: Sequence[str], mirror: str | None) -> None:
    if not shutil.which("mmdebstrap") or not _KEYRING.exists():
        install_packages("mmdebstrap", "debian-archive-keyring", "gpg")
    # In a mount namespace of its own, a build that is killed leaves no mount behind.
    command = ["unshare", "--mount", "mmdebstrap", "--mode=root", f"--keyring={_KEYRING}"]
    run([*command, *options, SUITE, root, *([mirror] if mirror else [])])
