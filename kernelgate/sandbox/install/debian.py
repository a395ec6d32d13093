"""Unpacks Debian into a directory. The host's own apt sources are neither read nor changed."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelgate.sandbox.install import keyring
from kernelgate.sandbox.install.steps import install_packages, run, say
from kernelgate.sandbox.recipes import DEBIAN_SOURCES, SUITE

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def sources(mirror: str | None) -> str:
    """Returns the sources.list that `bootstrap` works from."""
    if mirror:
        return f"{mirror}\n" if mirror.startswith("deb ") else f"deb {mirror} {SUITE} main\n"
    return DEBIAN_SOURCES


def bootstrap(root: Path, options: Sequence[str], mirror: str | None) -> None:
    """Runs mmdebstrap into `root`, after installing it and fetching Debian's keys if need be."""
    if not (shutil.which("mmdebstrap") and shutil.which("gpg") and _KEYRING.exists()):
        install_packages("mmdebstrap", "debian-archive-keyring", "gpg")
    keys, mirrors = _KEYRING, [mirror] if mirror else []
    # A line with options of its own, such as signed-by, is the operator's to get right.
    plain = re.match(r"deb\s+(https?://\S+)", sources(mirror))
    with tempfile.TemporaryDirectory() as scratch:
        if plain and not keyring.is_complete(_KEYRING):
            say(f"    this host lacks the keys of Debian {SUITE}; fetching them by fingerprint")
            # apt reads the keys as a user of its own.
            Path(scratch).chmod(0o755)
            keys = keyring.fetch(plain[1].rstrip("/"), SUITE, Path(scratch))
            # Given less than whole lines, mmdebstrap would tie them to the host's keyring.
            mirrors = sources(mirror).splitlines()
        # In a mount namespace of its own, a build that is killed leaves no mount behind.
        command = ["unshare", "--mount", "mmdebstrap", "--mode=root", f"--keyring={keys}"]
        run([*command, *options, SUITE, root, *mirrors])
