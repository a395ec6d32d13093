"""Downloads a release of gVisor from its makers, and verifies its checksum."""

import hashlib
import platform
import re
import shutil
import tarfile
from pathlib import Path

from kernelgate.errors import ConfigurationError, HostError
from kernelgate.sandbox import tools
from kernelgate.sandbox.install.downloads import Absent, download

MAKERS = "https://storage.googleapis.com/gvisor/releases"
_ARCHIVE = "gvisor.tar.bz2"
_MOST_MB = 2048
_WANTED = re.compile(rf"(?:\./)?(runsc|{tools.SIDECARS}/\w[\w.-]*)")


def release_name(text: str) -> str:
    """As it stands in a URL. `text` may also be a tag, such as release-20260817.0."""
    name = text.removeprefix("release-")
    if not re.fullmatch(r"latest|20[0-9]{6}(\.[0-9]{1,3})?", name):
        raise ConfigurationError(
            f"--gvisor {text!r}: give `latest`, a release such as 20260817 or 20260817.0, or `none`"
        )
    if name < tools.OLDEST_RUNSC:
        raise ConfigurationError(f"--gvisor {name}: the oldest that works is {tools.OLDEST_RUNSC}")
    return name


def fetch(name: str, mirror: str, folder: Path) -> tools.Runsc:
    """Unpack runsc, and the programs that it needs beside it, in `folder`."""
    place = f"{mirror.rstrip('/')}/release/{name}/{platform.machine()}"
    try:
        _unpack(_verified(place, _ARCHIVE, folder), folder)
    except Absent as absent:
        # Before July 2026 a release was this one file.
        try:
            _verified(place, "runsc", folder).chmod(0o755)
        except Absent:
            raise HostError(f"there is no gVisor release {name} ({absent})") from None
    runsc = tools.identify(folder / "runsc")
    if name not in ("latest", runsc.date) and name not in runsc.version:
        raise HostError(f"what was downloaded as gVisor {name} says that it is {runsc.version}")
    return runsc


def _verified(place: str, name: str, folder: Path) -> Path:
    checksum = download(f"{place}/{name}.sha512", folder / "checksum", 1).read_bytes().split()[:1]
    path = download(f"{place}/{name}", folder / name, _MOST_MB)
    with path.open("rb") as file:
        if [hashlib.file_digest(file, "sha512").hexdigest().encode()] != checksum:
            raise HostError(f"{name} does not match its SHA-512 checksum, and was not installed")
    return path


def _unpack(archive: Path, folder: Path) -> None:
    """Takes plain files of the expected names only, so that no entry can reach another place."""
    (folder / tools.SIDECARS).mkdir()
    total = 0
    try:
        with tarfile.open(archive, "r:bz2") as tar:
            for member in tar:
                total += member.size
                if total > _MOST_MB << 20:
                    raise HostError(f"{archive.name} holds over {_MOST_MB} MB")
                wanted = _WANTED.fullmatch(member.name)
                if wanted and member.isfile() and (contents := tar.extractfile(member)):
                    with (folder / wanted[1]).open("wb") as file:
                        shutil.copyfileobj(contents, file)
                    (folder / wanted[1]).chmod(0o755)
    except (tarfile.TarError, EOFError, OSError) as error:
        raise HostError(f"cannot unpack {archive.name}: {error}") from error
    if not (folder / "runsc").exists():
        raise HostError(f"{archive.name} holds no runsc")
