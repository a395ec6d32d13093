"""Says what a runtime image is built from, so that a server can tell whether an image is its own.

A recipe is a set of lines, each with the name and the digest of one part: the Debian system, a
kernelspec's `image/` folder, or the operator's baked packages. An image suits a server if its
recipe has all of the server's lines. It may have more, such as a language that this server lacks.
"""

import hashlib
from pathlib import Path

from kernelgate.guest.tunnel import PORT
from kernelgate.settings import Settings
from kernelgate.settings.contents import BakeSettings

Recipe = frozenset[str]

SUITE = "trixie"
PACKAGES = ("ca-certificates", "file", "procps", "tzdata", "unzip", "zip")
BOOTSTRAP_OPTIONS = (
    "--variant=minbase",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    # Java's packages fail to install without the directories.
    "--dpkgopt=path-include=/usr/share/man/man[1-9]",
)
DEBIAN_SOURCES = (
    f"deb http://deb.debian.org/debian {SUITE} main\n"
    f"deb http://deb.debian.org/debian {SUITE}-updates main\n"
    f"deb http://deb.debian.org/debian-security {SUITE}-security main\n"
)
APT_SETTINGS = "etc/apt/apt.conf.d/90sandbox"
# These are written last, since the build copies the host's name and resolver into the image, and
# may name a private mirror there.
FINAL_FILES = {
    "etc/apt/sources.list": DEBIAN_SOURCES,
    # The server answers one request on each connection. The rest saves the session's disk.
    APT_SETTINGS: (
        f'Acquire::http::Proxy::deb.debian.org "http://127.0.0.1:{PORT}";\n'
        'Acquire::http::Pipeline-Depth "0";\n'
        'Acquire::GzipIndexes "true";\n'
        'Acquire::Languages "none";\n'
        'APT::Keep-Downloaded-Packages "false";\n'
        'Dir::Cache::pkgcache "";\n'
        'Dir::Cache::srcpkgcache "";\n'
    ),
    "etc/hostname": "sandbox\n",
    "etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "etc/resolv.conf": "",
    # With these, `npm install -g` needs no root, and for root it installs for everybody.
    "etc/npmrc": "prefix=${HOME}/.local\n",
    "root/.npmrc": "prefix=/usr/local\n",
}


def part(name: str, *inputs: object) -> str:
    """Returns the line of a recipe for a part that is made from these inputs."""
    return f"{name} {hashlib.sha256(ascii(inputs).encode()).hexdigest()}"


def folders(settings: Settings) -> list[Path]:
    """Returns the `image/` folders of the kernelspecs that have one."""
    found = (kernelspec / "image" for kernelspec in settings.kernelspec_folders())
    return [folder for folder in found if folder.is_dir()]


def base(settings: Settings) -> Recipe:
    """Returns the recipe of the image without the operator's packages."""
    system = part("system", SUITE, PACKAGES, BOOTSTRAP_OPTIONS, FINAL_FILES)
    languages = (part(f"kernelspecs/{f.parent.name}", _contents(f)) for f in folders(settings))
    return frozenset([system, *languages])


def wanted(settings: Settings, bake: BakeSettings) -> Recipe:
    """Returns the lines that an image with these baked packages must have to suit this server."""
    return base(settings) | ({part("packages", bake.model_dump_json())} if bake.wanted else set())


def _contents(folder: Path) -> dict[str, bytes]:
    files = (f for f in sorted(folder.rglob("*")) if f.is_file() and "__pycache__" not in f.parts)
    return {str(f.relative_to(folder)): hashlib.sha256(f.read_bytes()).digest() for f in files}
