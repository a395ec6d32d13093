"""`kernelgate setup`."""

import argparse
import fcntl
import os

from kernelgate.cli.notebook_bundle import ensure_bundle
from kernelgate.errors import HostError
from kernelgate.kernels import languages
from kernelgate.sandbox import images
from kernelgate.sandbox.install import binaries, host
from kernelgate.sandbox.install.image import ensure_image
from kernelgate.sandbox.install.steps import say
from kernelgate.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rebuild", action="store_true", help="build the image anew, with Debian's updates"
    )


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    if os.geteuid() != 0:
        raise HostError("setup needs root. Run `sudo kernelgate setup`")
    os.umask(0o022)
    settings = settings.model_copy(update={"home": settings.home.resolve()})
    say("Setting up kernelgate. Each change to this machine is listed before it is made.")
    host.ensure_home(settings.home)
    with open(settings.home / "setup.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        host.ensure_user(settings)
        runsc = binaries.ensure_runsc(settings)
        nsjail = binaries.ensure_nsjail(settings)
        host.ensure_user_namespaces(nsjail)
        host.ensure_delegation()
        if settings.image:
            image = images.chosen(settings)
        else:
            if arguments.rebuild:
                images.Images(settings.home).forget_recipes()
            image = ensure_image(settings, languages.folders(settings))
        try:
            ensure_bundle(settings.home, image.root)
        except HostError as error:
            say(f"The browser notebook was not built, and all else works without it: {error}")
    say(f"runsc   {runsc.path} ({runsc.version})\nnsjail  {nsjail}\nimage   {image.root}")
    say(
        "Ready. `kernelgate doctor` proves the isolation, and `kernelgate serve` starts the server."
    )
    return 0
