"""A host's tools in a temporary directory, and other releases of gVisor to put there."""

import contextlib
import functools
import http.server
import os
import shutil
import threading

from kernelgate import settings
from kernelgate.sandbox import images, tools
from kernelgate.sandbox.install.host import ensure_home

DEBIANS, DEFAULT, NEWER = "20240729", "20260817", "20990101"


@functools.cache
def real_runsc():
    return tools.find_runsc(settings.load())


def install(folder, *, date=None, broken=False, restores=True):
    """The real runsc, replaced as a package manager would.

    With another `date` it refuses the real one's checkpoints, as any other release does. A `broken`
    one gives its version, and does not know a flag that every profile has. Without `restores`
    it runs sandboxes, and fails to save and restore one.
    """
    runsc = real_runsc()
    program = runsc.path.read_bytes()
    if date:
        program = program.replace(runsc.date.encode(), date.encode())
    if broken:
        program = program.replace(b"ignore-cgroups", b"ignore-cgroupz")
    if not restores:
        program = program.replace(b"image-path", b"image-patz")
    (folder / tools.SIDECARS).mkdir(parents=True, exist_ok=True)
    for sidecar in runsc.sidecars():
        shutil.copy(sidecar, folder / tools.SIDECARS)
    (folder / tools.SIDECARS / "sidecar").write_text(date or runsc.date)
    (folder / "new").write_bytes(program)
    (folder / "new").chmod(0o755)
    return (folder / "new").replace(folder / "runsc")


def stand_in(path, date):
    """A runsc that only gives its version."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho runsc version release-{date}.0\n")
    path.chmod(0o755)
    return path


def bare_home(directory, monkeypatch):
    """A home with the usual image and nsjail, and no runsc. `directory/bin` is first on PATH."""
    usual, home = settings.load(), directory / "home"
    real_runsc()
    image = images.chosen(usual)
    ensure_home(home)
    (home / "images" / image.digest).symlink_to(image.root.parent)
    (home / "images/current").symlink_to(image.digest)
    folders = [f for f in os.get_exec_path() if not os.path.exists(f"{f}/runsc")]
    monkeypatch.setenv("KERNELGATE_NSJAIL", str(tools.find_nsjail(usual)))
    monkeypatch.setenv("KERNELGATE_HOME", str(home))
    monkeypatch.setenv("PATH", os.pathsep.join([str(directory / "bin"), *folders]))
    return home


@contextlib.contextmanager
def serving(directory):
    """Gives the URL of these files on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}"
        finally:
            site.shutdown()
