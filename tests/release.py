"""A released kernelgate, taken from this repository's history.

    release = Release(directory, SECOND)
    server = Server(elsewhere, release.command).start()

It runs on this environment's libraries, and on the tools and image that `kernelgate setup` made.
"""

import fcntl
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from kernelgate.sandbox import images
from kernelgate.settings import Settings

FIRST, SECOND = "333e072", "4bd0408"
COMMITS = {
    FIRST: "333e0720aa1866620758f6d958918ce1abcb9b51",
    SECOND: "4bd040832106107cc8f41c86426cf37aa413b43e",
}
CHECKOUT = Path(__file__).resolve().parents[1]


def archive(name, *paths):
    """Returns the release's files, or those beneath the given paths, as a tar archive."""
    # The tests run as root, in a checkout that may be another user's.
    git = ("git", "-c", "safe.directory=*", "-C", CHECKOUT)
    made = subprocess.run([*git, "archive", COMMITS[name], *paths], capture_output=True)
    if made.returncode:
        raise RuntimeError(
            f"release {name} is not in the git history of {CHECKOUT}. In a shallow clone, "
            f"run `git fetch --unshallow`. Git said: {made.stderr.decode().strip()}"
        )
    return made.stdout


def manual(name):
    """Returns the text of each page of the release's manual, by its path."""
    with tarfile.open(fileobj=io.BytesIO(archive(name, "README.md", "docs"))) as pages:
        found = (page for page in pages if page.name.endswith(".md"))
        return {page.name: pages.extractfile(page).read().decode() for page in found}


class Release:
    def __init__(self, directory, name):
        """Unpacks the release of that name beneath `directory`."""
        self.name = name
        self.tree = Path(directory, f"kernelgate-{name}").resolve()
        self.tree.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", self.tree], input=archive(name), check=True)
        add_gophernotes(self.tree / "kernelspecs/go")
        # -P keeps the working directory, which may be the checkout, off the module path.
        self.python = ("env", f"PYTHONPATH={self.tree}", sys.executable, "-P")
        self.command = (*self.python, "-m", "kernelgate")
        self.run("-m", "compileall", "-q", self.tree / "kernelgate")
        imported = self.run("-c", "import kernelgate; print(kernelgate.__file__)")
        assert Path(imported).is_relative_to(self.tree), imported

    def run(self, *arguments, **options):
        """Runs a Python that imports the release, and gives what it printed."""
        command = [*self.python, *map(str, arguments)]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout


def add_gophernotes(kernelspec):
    """Both releases had this Go kernel in their image. Here it goes in their kernelspec's folder."""
    pinned = hashlib.sha256((kernelspec / "image/go.sum").read_bytes()).hexdigest()[:12]
    kept = Path(tempfile.gettempdir(), f"kernelgate-gophernotes-{os.geteuid()}-{pinned}")
    kept.mkdir(exist_ok=True)
    with open(kept / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (kept / "gophernotes").exists():
            build_gophernotes(kernelspec / "image", kept)
    shutil.copy(kept / "gophernotes", kernelspec)
    spec = kernelspec / "kernel.json"
    spec.write_text(spec.read_text().replace('"gophernotes"', '"{resource_dir}/gophernotes"'))


def build_gophernotes(module, target):
    """Builds it as the releases did, with the image's Go and its compiled standard library."""
    root = images.chosen(Settings()).root
    with tempfile.TemporaryDirectory() as caches:
        shutil.copytree(root / "opt/go-run/cache", f"{caches}/build", copy_function=os.symlink)
        env = {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOROOT": str(root / "usr/lib/go")}
        env |= {"GOBIN": str(target), "GOPATH": f"{caches}/path", "GOCACHE": f"{caches}/build"}
        flags = ("-modcacherw", "-trimpath", "-gcflags=all=-dwarf=false")
        command = [
            root / "usr/lib/go/bin/go",
            "install",
            *flags,
            "github.com/gopherdata/gophernotes",
        ]
        subprocess.run(command, cwd=module, env=os.environ | env, check=True)
