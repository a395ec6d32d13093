"""`kernelgate setup`."""

import argparse
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from kernelgate.cli.doctor import RUNSC_FAILS
from kernelgate.cli.notebook_bundle import ensure_bundle
from kernelgate.errors import ConfigurationError, HostError
from kernelgate.kernels import languages
from kernelgate.sandbox import images
from kernelgate.sandbox.install import binaries, changes, gvisor, host
from kernelgate.sandbox.install.image import ensure_image
from kernelgate.sandbox.install.steps import say
from kernelgate.sandbox.tools import Runsc
from kernelgate.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rebuild", action="store_true", help="build the image anew, with Debian's updates"
    )
    parser.add_argument(
        "--gvisor",
        metavar="RELEASE",
        help="download and use `latest`, or a release such as 20260817; `none` goes back",
    )
    parser.add_argument(
        "--gvisor-url", default=gvisor.MAKERS, metavar="URL", help="a mirror of gVisor's releases"
    )


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    if os.geteuid() != 0:
        raise HostError("setup needs root. Run `sudo kernelgate setup`")
    release = arguments.gvisor
    if release not in (None, "none"):
        release = gvisor.release_name(release)
        if settings.runsc:
            raise ConfigurationError("--gvisor would have no effect, since `runsc` is set")
    os.umask(0o022)
    settings = settings.model_copy(update={"home": settings.home.resolve()})
    say("Setting up kernelgate. Each change to this machine is listed before it is made.")
    first = None if changes.read(settings) else changes.Changes(home=not settings.home.exists())
    host.ensure_home(settings.home)
    with open(settings.home / changes.LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with changes.recording(settings.home, first or changes.read(settings) or changes.Changes()):
            _set_up(settings, arguments, release)
    say(
        "Ready. `kernelgate doctor` proves the isolation, and `kernelgate serve` starts the server."
    )
    return 0


def _set_up(settings: Settings, arguments: argparse.Namespace, release: str | None) -> None:
    def prove(runsc: Runsc) -> str | None:
        return prove_runsc(runsc, arguments.config)

    host.ensure_user(settings)
    nsjail = binaries.ensure_nsjail(settings)
    host.ensure_user_namespaces(nsjail)
    host.ensure_delegation()
    if settings.image:
        image = images.chosen(settings)
    else:
        if arguments.rebuild:
            images.Images(settings.home).forget_recipes()
        image = ensure_image(settings, languages.folders(settings))
    # After the image, which it takes to try one.
    if release == "none":
        binaries.forget_release(settings)
    elif release:
        binaries.install_release(settings, release, arguments.gvisor_url, prove)
    runsc = binaries.ensure_runsc(settings, prove)
    try:
        ensure_bundle(settings.home, image.root)
    except HostError as error:
        say(f"The browser notebook was not built, and all else works without it: {error}")
    say(f"runsc   {runsc.path} ({runsc.version})\nnsjail  {nsjail}\nimage   {image.root}")


def prove_runsc(runsc: Runsc, config: Path | None) -> str | None:
    """In another process, since a sandbox is started only after root is dropped."""
    command = [sys.executable, "-m", "kernelgate", "doctor", f"--runsc={runsc.path}"]
    command += [f"--config={config}"] if config else []
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    said = ran.stdout[ran.stdout.find("FAIL") :].strip() or ran.stderr.strip()
    if ran.returncode not in (0, RUNSC_FAILS):
        say(f"    It cannot be tried here, so the server will try it as it starts:\n{said}")
    return said if ran.returncode == RUNSC_FAILS else None
