"""`kernelgate restore`: copies a backup or a data directory into empty stores of either kind."""

import argparse
import asyncio
import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kernelgate.cli import backup, stores
from kernelgate.errors import StorageError
from kernelgate.sandbox import privileges
from kernelgate.sessions import recovery
from kernelgate.settings import Settings
from kernelgate.store import datadir, transfer
from kernelgate.store.blobs import DirectoryBlobs
from kernelgate.store.sqlite import Sqlite
from kernelgate.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="DIR", help="a backup or a data directory")
    parser.add_argument(
        "--accept-damage", action="store_true", help="restore it even if some blobs are not whole"
    )


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    directory = arguments.source.resolve()
    datadir.require(directory)
    os.umask(0o077)
    shared = stores.shared_directory(settings) if settings.clustered else None
    if shared:
        shared.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if not settings.clustered:
            user = privileges.account(settings.user)
            datadir.prepare(settings.data, user.pw_uid, user.pw_gid)
            stack.enter_context(datadir.exclusive(settings.data))
        if written := shared if settings.clustered else settings.data:
            stack.callback(_change_owner, settings, written)
        source = stack.enter_context(_open_source(directory))
        target = stack.enter_context(stores.connect(settings))
        scratch = Path(tempfile.gettempdir())
        try:
            copied = transfer.copy(source, target, scratch, accept_damage=arguments.accept_damage)
        except transfer.DamagedBlobs as error:
            raise StorageError(
                f"{directory} is damaged, so nothing was restored.\n{error}\n"
                "Put those blobs back from another copy, or restore the rest with --accept-damage"
            ) from error
        target.db.write_now(recovery.recover, settings)
        if settings.clustered:
            asyncio.run(_publish_runtimes(settings, target, directory))
        else:
            backup.copy_beside(directory, settings.data)
    backup.report(copied)
    return 0


@contextlib.contextmanager
def _open_source(directory: Path) -> Iterator[Store]:
    """Opens a backup. An older database is migrated in a copy, so its release can still open it."""
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(contextlib.closing(Sqlite(directory)))
        if db.needs_migration():
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            db.copy_to(scratch)
            db = stack.enter_context(contextlib.closing(Sqlite(scratch)))
        yield Store(db, DirectoryBlobs(directory / "blobs"))


async def _publish_runtimes(settings: Settings, target: Store, directory: Path) -> None:
    from kernelgate.cluster.runtimes import Runtimes

    for staged in await asyncio.to_thread(lambda: [*directory.glob("guest/*")]):
        await Runtimes(target, settings).publish_guest(staged)
    await Runtimes(target, settings).publish_runsc(directory)


def _change_owner(settings: Settings, directory: Path) -> None:
    user = privileges.account(settings.user)
    if os.geteuid() == 0:
        datadir.chown(directory, user.pw_uid, user.pw_gid)
