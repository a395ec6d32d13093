"""Downloads a release of gVisor from its makers, and verifies its checksum."""

import hashlib
import platform
import re
import shutil
import tarfile
from pathlib import Path

from kernelgate.errors import ConfigurationError, HostError
from kernelgate.sandbox import tools
from kernelgate.sandbox.install.downloads import FileAbsent, download

DEFAULT = "20260817.0"
DEFAULT_SHA512 = {
    "x86_64": "84936438d583ec976800f464e75a83e1515f0890b451b9b4db219c4472b54ca9"
    "b106a6772ee683f1e64cce2128871d7637b14d800591f8451b8137f6c39fb2ef",
    "aarch64": "6394fd161a4af0dc9a2c29f75c3016d05275a55744f124e12023fa7666a9f161"
    "c68d6ce3803ad49205c6a7b5bee0ad2ccf48edff340db344fdafec678c788aa4",
}
"""The digests of the default release's `runsc`, so that a mirror cannot alter it. That release
needs no sidecars.
"""
_DEFAULT_TIMEOUT_S = 8
"""The timeout for the default release. It is short, since each offline `setup` waits for it."""
_ARCHIVE = "gvisor.tar.bz2"
_MAX_MB = 2048
_WANTED = re.compile(rf"(?:\./)?(runsc|{tools.SIDECARS}/\w[\w.-]*)")


def release_name(text: str) -> str:
    """Validates a release's name or tag, such as release-20260817.0, and returns its URL form."""
    name = text.removeprefix("release-")
    if not re.fullmatch(r"latest|20[0-9]{6}(\.[0-9]{1,3})?", name):
        raise ConfigurationError(
            f"--gvisor {text!r}: give `latest`, a release such as 20260817, `keep` or `none`"
        )
    if name < tools.OLDEST_RUNSC:
        raise ConfigurationError(f"--gvisor {name}: the oldest that works is {tools.OLDEST_RUNSC}")
    return name


def fetch(name: str, mirror: str, folder: Path) -> tools.Runsc:
    """Downloads runsc, and the programs that it needs beside it, into `folder`."""
    if name in (DEFAULT, DEFAULT.removesuffix(".0")):
        _fetch_default(mirror, folder)
    else:
        _fetch_other(name, mirror, folder)
    runsc = tools.identify(folder / "runsc")
    if name not in ("latest", runsc.date) and name not in runsc.version:
        raise HostError(f"what was downloaded as gVisor {name} says that it is {runsc.version}")
    return runsc


def _fetch_default(mirror: str, folder: Path) -> None:
    if (digest := DEFAULT_SHA512.get(platform.machine())) is None:
        raise HostError(f"gVisor has no release for {platform.machine()}")
    url = f"{_release_url(DEFAULT, mirror)}/runsc"
    _verify(download(url, folder / "runsc", _MAX_MB, _DEFAULT_TIMEOUT_S), digest).chmod(0o755)


def _fetch_other(name: str, mirror: str, folder: Path) -> None:
    base_url = _release_url(name, mirror)
    try:
        _unpack(_download_verified(base_url, _ARCHIVE, folder), folder)
    except FileAbsent as absent:
        # Before July 2026 a release was this one file.
        try:
            _download_verified(base_url, "runsc", folder).chmod(0o755)
        except FileAbsent:
            raise HostError(f"there is no gVisor release {name} ({absent})") from None


def _release_url(name: str, mirror: str) -> str:
    return f"{mirror.rstrip('/')}/release/{name}/{platform.machine()}"


def _download_verified(base_url: str, name: str, folder: Path) -> Path:
    checksum = download(f"{base_url}/{name}.sha512", folder / "checksum", 1).read_text("latin-1")
    return _verify(download(f"{base_url}/{name}", folder / name, _MAX_MB), checksum[:128])


def _verify(path: Path, sha512: str) -> Path:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha512").hexdigest() != sha512:
            raise HostError(f"{path.name} does not match its SHA-512, and was not installed")
    return path


def _unpack(archive: Path, folder: Path) -> None:
    """Extracts only regular files of the expected names, so that none can land elsewhere."""
    (folder / tools.SIDECARS).mkdir()
    total = 0
    try:
        with tarfile.open(archive, "r:bz2") as tar:
            for member in tar:
                total += member.size
                if total > _MAX_MB << 20:
                    raise HostError(f"{archive.name} holds over {_MAX_MB} MB")
                wanted = _WANTED.fullmatch(member.name)
                if wanted and member.isfile() and (contents := tar.extractfile(member)):
                    with (folder / wanted[1]).open("wb") as file:
                        shutil.copyfileobj(contents, file)
                    (folder / wanted[1]).chmod(0o755)
    except (tarfile.TarError, EOFError, OSError) as error:
        raise HostError(f"cannot unpack {archive.name}: {error}") from error
    if not (folder / "runsc").exists():
        raise HostError(f"{archive.name} holds no runsc")
