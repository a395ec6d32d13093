"""Adds the operator's own packages to a copy of the runtime image."""

import base64
import os
import shlex
import stat
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kernelgate.sandbox.images import BAKED
from kernelgate.sandbox.install import debian
from kernelgate.sandbox.install.steps import run
from kernelgate.sandbox.recipes import APT_SETTINGS
from kernelgate.settings import Settings
from kernelgate.settings.contents import BakeSettings

_DEVICES = {"null": 3, "zero": 5, "random": 8, "urandom": 9}
_APT = """
apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends {}
apt-get clean
rm -rf /var/lib/apt/lists/*
"""
_PIP = "/opt/python/bin/pip install --quiet --no-cache-dir {}\n"
# From /node_modules, both `require` and `import` find them in any directory.
_NPM = """
npm install --prefix=/opt/baked --no-package-lock --no-audit --no-fund --no-update-notifier {}
rm -f /opt/baked/node_modules/.package-lock.json
ln -s opt/baked/node_modules /node_modules
"""


def script(bake: BakeSettings) -> str:
    """Returns the script that installs the packages. Debian's go first, as others may need them."""
    steps = ((_APT, bake.apt), (_PIP, bake.pip), (_NPM, bake.npm))
    return "set -eu\n" + "".join(step.format(shlex.join(names)) for step, names in steps if names)


def copy_for_install(base: Path, root: Path, settings: Settings) -> dict[str, str]:
    """Copies `base` to `root`, restores what installers need, and returns variables for them.

    It makes a real copy, because an installer that wrote through a hard link would change the base
    under running sandboxes. All that names a mirror here is removed when the image is finalized.
    """
    run(["cp", "--archive", "--reflink=auto", base, root])
    (root / BAKED).write_text(settings.packages.bake.model_dump_json())
    (root / "tmp").chmod(0o1777)
    for name, minor in _DEVICES.items():
        os.mknod(root / "dev" / name, stat.S_IFCHR, os.makedev(1, minor))
        (root / "dev" / name).chmod(0o666)
    for name in ("etc/hosts", "etc/resolv.conf"):
        if Path("/", name).exists():
            (root / name).write_text(Path("/", name).read_text())
    (root / "etc/apt/sources.list").write_text(debian.sources(settings.debian_mirror))
    (root / APT_SETTINGS).unlink(missing_ok=True)
    variables = {}
    if url := settings.packages.pip.url:
        variables["PIP_INDEX_URL"] = url.get_secret_value()
    if url := settings.packages.npm.url:
        variables["NPM_CONFIG_REGISTRY"] = _write_npm_credentials(
            url.get_secret_value(), root / "root/.npmrc"
        )
    return variables


def _write_npm_credentials(url: str, npmrc: Path) -> str:
    """Moves the URL's credentials into `npmrc`, and returns the URL without them.

    npm would not send credentials from a URL when it fetches tarballs.
    """
    parts = urlsplit(url)
    place = f"//{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if user:
        npmrc.write_text(
            f"{place}:_auth={base64.b64encode(f'{user}:{password}'.encode()).decode()}"
        )
    elif password:
        npmrc.write_text(f"{place}:_authToken={password}")
    return f"{parts.scheme}:{place}"


def share_unchanged(base: Path, root: Path) -> None:
    """Replaces each file that no installer touched with a hard link to the base's."""
    for parent, _, names in os.walk(root):
        for copy in (Path(parent, name) for name in names):
            original = base / copy.relative_to(root)
            if os.path.lexists(original) and _identity(original) == _identity(copy):
                copy.unlink()
                os.link(original, copy, follow_symlinks=False)


def _identity(path: Path) -> tuple[int, ...]:
    status = path.lstat()
    return status.st_mode, status.st_uid, status.st_gid, status.st_size, status.st_mtime_ns
