"""Builds the runtime image from Debian and each kernelspec's `image/` folder."""

import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelgate.sandbox import recipes
from kernelgate.sandbox.images import Image, Images
from kernelgate.sandbox.install import baking, debian
from kernelgate.sandbox.install.steps import run, say
from kernelgate.settings import Settings

_ACCOUNT = {
    "etc/group": "sandbox:x:1000:\n",
    "etc/passwd": "sandbox:x:1000:1000::/tmp/home:/bin/bash\n",
}
# These let an operator point the installers at a proxy or mirror. No others reach them.
_PASSED_ON = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "NPM_CONFIG_REGISTRY", "GOPROXY", "GOSUMDB"),
)
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
_ENTER = 'mount -t proc proc "$1/proc" && exec chroot "$1" env --chdir="$2" sh ./install.sh'


def ensure_image(settings: Settings, *, rebuild: bool) -> Image:
    """Builds the image unless it is up to date, makes it current, and deletes unused ones."""
    images = Images(settings.home)
    recipe = recipes.base(settings)
    for unfinished in images.directory.glob(".*"):
        shutil.rmtree(unfinished)
    image = None if rebuild else images.built_from(recipe)
    if image is None:
        say(f"  building the runtime image in {images.directory}; this takes a few minutes")
        with tempfile.TemporaryDirectory(prefix=".build-", dir=images.directory) as scratch:
            _build(Path(scratch, "image/rootfs"), recipes.folders(settings), settings.debian_mirror)
            image = images.add(Path(scratch, "image"), recipe)
    base = image
    if settings.packages.bake.wanted:
        image = _ensure_baked(settings, images, base, rebuild=rebuild)
    images.make_current(image)
    # The base stays, so that a change to what is baked needs no new build.
    for unused in images.prune(base):
        say(f"  deleting {unused}, to which nothing refers")
    return image


def _ensure_baked(settings: Settings, images: Images, base: Image, *, rebuild: bool) -> Image:
    """Returns `base` with the operator's packages added, building that if need be."""
    bake = settings.packages.bake
    script = baking.script(bake)
    recipe = recipes.wanted(settings, bake) | {recipes.part("baking", base.digest, script)}
    if not rebuild and (image := images.built_from(recipe)):
        return image
    say("  baking `packages.bake` into a copy of the runtime image")
    with tempfile.TemporaryDirectory(prefix=".build-", dir=images.directory) as scratch:
        root, folder = Path(scratch, "image/rootfs"), Path(scratch, "baking/image")
        root.parent.mkdir()
        folder.mkdir(parents=True)
        (folder / "install.sh").write_text(script)
        _install(root, folder, baking.copy_for_install(base.root, root, settings))
        _finalize(root)
        baking.share_unchanged(base.root, root)
        return images.add(root.parent, recipe)


def _build(root: Path, folders: Sequence[Path], mirror: str | None) -> None:
    packages = set(recipes.PACKAGES)
    for listing in (folder / "packages.txt" for folder in folders):
        for line in listing.read_text("utf-8-sig").splitlines() if listing.exists() else ():
            packages.update(line.partition("#")[0].split())
    root.parent.mkdir()
    include = f"--include={','.join(sorted(packages))}"
    debian.bootstrap(root, [*recipes.BOOTSTRAP_OPTIONS, include], mirror)
    scripted = [folder for folder in folders if (folder / "install.sh").exists()]
    say(f"    installing {', '.join(folder.parent.name for folder in scripted)}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda folder: _install(root, folder, {}), scripted))
    for name, line in _ACCOUNT.items():
        (root / name).write_text((root / name).read_text() + line)
    (root / "mnt/data").mkdir()
    # Programs written for E2B expect their working directory here.
    (root / "home/user").symlink_to("/mnt/data")
    _finalize(root)


def _finalize(root: Path) -> None:
    for name in ("root", "tmp"):
        shutil.rmtree(root / name)
        (root / name).mkdir()
    for name, text in recipes.FINAL_FILES.items():
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(text)
    # The server's user must be able to read it all, and nothing in it may raise privileges.
    run(["chmod", "-R", "a+rX,go-w,ug-s", root])
    run(["find", root / "dev", "-mindepth", "1", "-delete"])


def _install(root: Path, folder: Path, mirrors: Mapping[str, str]) -> None:
    """Runs a kernelspec's script in the image, with the host's network and certificates."""
    work = f"/tmp/{folder.parent.name}"
    shutil.copytree(folder, root / work[1:])
    env = _pip_mirror() | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    env |= mirrors
    env |= {"HOME": "/root", "LANG": "C.UTF-8", "PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/bin"}
    if certificates := ssl.get_default_verify_paths().cafile or _system_certificates():
        shutil.copyfile(certificates, root / f"{work[1:]}.pem")
        env |= dict.fromkeys(_CERTIFICATE_VARIABLES, f"{work}.pem")
    run(["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _ENTER, "sh", root, work], env)


def _system_certificates() -> Path | None:
    path = Path("/etc/ssl/certs/ca-certificates.crt")
    return path if path.exists() else None


def _pip_mirror() -> dict[str, str]:
    command = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    url = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return {"PIP_INDEX_URL": url} if url else {}
