"""`kernelgate backup`: copies all that is stored into a new data directory."""

import argparse
import contextlib
import os
import shutil
import sys
from pathlib import Path

from kernelgate.cli import stores
from kernelgate.errors import HostError
from kernelgate.sandbox import releases
from kernelgate.settings import Settings
from kernelgate.store import datadir, transfer
from kernelgate.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("destination", type=Path, metavar="DIR", help="a new or empty directory")


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    destination = arguments.destination.resolve()
    if not settings.clustered:
        datadir.require(settings.data)
    os.umask(0o077)
    datadir.prepare(destination, os.geteuid(), os.getegid())
    with (
        stores.connect(settings) as source,
        contextlib.closing(Store.embedded(destination)) as copy,
    ):
        copied = transfer.copy(source, copy, destination, accept_damage=True)
    copy_beside(settings.data, destination)
    report(copied)
    return 1 if copied.damaged else 0


def copy_beside(source: Path, destination: Path) -> None:
    """Copies what a data directory holds besides the stores: guests, runsc and the admin key."""
    try:
        if (source / "guest").is_dir():
            shutil.copytree(source / "guest", destination / "guest", dirs_exist_ok=True)
        for runsc in releases.Releases(source / releases.FOLDER):
            releases.Releases(destination / releases.FOLDER).add(runsc)
        if (source / "admin.key").exists():
            shutil.copy(source / "admin.key", destination)
    except OSError as error:
        raise HostError(f"cannot copy from {source}: {error}") from error


def report(copied: transfer.CopyReport) -> None:
    print(f"Copied {copied.sessions} sessions and {copied.blobs} blobs.")
    if copied.damaged:
        print(f"The copy is not whole.\n{transfer.describe(copied.damaged)}", file=sys.stderr)
    if copied.pages_gone:
        print(f"{copied.pages_gone} blobs of checkpoints were gone, as when one is thinned out.")
