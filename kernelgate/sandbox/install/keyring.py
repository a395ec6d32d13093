"""Debian's signing keys for our suite, for a host whose own keyring is older than they are.

They come from the mirror, which is not trusted: only keys with these fingerprints are taken.
"""

import lzma
import re
import subprocess
import tempfile
from pathlib import Path

from kernelgate.errors import HostError
from kernelgate.sandbox.install.downloads import download
from kernelgate.sandbox.install.steps import run

FINGERPRINTS = {
    "04B54C3CDCA79751B16BC6B5225629DF75B188BD",  # Archive Automatic Signing Key (13/trixie)
    "5E04A1E3223A19A20706E20F9904613D4CCE68C6",  # Security Archive Automatic Signing Key
    "41587F7DB8C774BCCF131416762F67A0B2C39DE4",  # Stable Release Key
}
_PACKAGE = re.compile(rb"Filename: (pool/\S+/debian-archive-keyring_\S+\.deb)\n")
_MAX_MB = 64


def is_complete(keyring: Path) -> bool:
    """Returns whether the keyring has every key in `FINGERPRINTS`."""
    with tempfile.TemporaryDirectory() as home:
        command = [*_gpg(Path(home)), "--with-colons", "--show-keys", str(keyring)]
        listed = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    return set(re.findall(r"^fpr:+(\w+):", listed, re.M)) >= FINGERPRINTS


def fetch(mirror: str, suite: str, folder: Path) -> Path:
    """Makes a keyring in `folder` that holds those keys and no others, and returns its path."""
    asked = subprocess.run(["dpkg", "--print-architecture"], capture_output=True, text=True)
    index = f"{mirror}/dists/{suite}/main/binary-{asked.stdout.strip()}/Packages.xz"
    package = download(
        f"{mirror}/{_package_in(download(index, folder / 'Packages.xz', _MAX_MB))}",
        folder / "keyring.deb",
        _MAX_MB,
    )
    offered, home, keyring = folder / "offered", folder / "gnupg", folder / "keyring.gpg"
    # The keys are read through pipes, since nothing unverified may be unpacked on the disk.
    script = 'dpkg-deb --fsys-tarfile "$1" | tar -xO --wildcards "$2" | head -c 4M >"$3"'
    run(["sh", "-c", script, "sh", package, f"*/keyrings/debian-archive-{suite}-*", offered])
    home.mkdir(mode=0o700)
    subprocess.run([*_gpg(home), "--import", offered], capture_output=True)
    subprocess.run([*_gpg(home), "-o", keyring, "--export", *FINGERPRINTS], capture_output=True)
    if not is_complete(keyring):
        raise HostError(f"the mirror's debian-archive-keyring lacks Debian's keys for {suite}")
    keyring.chmod(0o644)
    return keyring


def _package_in(index: Path) -> str:
    try:
        with lzma.open(index) as lines:
            for line in iter(lambda: lines.readline(4096), b""):
                if found := _PACKAGE.fullmatch(line):
                    return found[1].decode(errors="replace")
    except (lzma.LZMAError, EOFError) as error:
        raise HostError(f"the mirror's list of packages is damaged: {error}") from error
    raise HostError("the mirror has no debian-archive-keyring")


def _gpg(home: Path) -> list[str]:
    return ["gpg", "--batch", "--no-autostart", f"--homedir={home}"]
