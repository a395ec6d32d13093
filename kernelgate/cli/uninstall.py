"""`kernelgate uninstall`: undoes the changes that `setup` recorded."""

import argparse
import contextlib
import fcntl
import os

from kernelgate.errors import HostError
from kernelgate.sandbox.install import changes, removal
from kernelgate.sandbox.install.steps import say
from kernelgate.settings import Settings
from kernelgate.store import datadir


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--delete-data", action="store_true", help="also delete `data` in the home, for good"
    )
    parser.add_argument("--dry-run", action="store_true", help="only list what would be done")


def main(settings: Settings, arguments: argparse.Namespace) -> int:
    if os.geteuid() != 0:
        raise HostError("uninstall needs root. Run `sudo kernelgate uninstall`")
    home = settings.home.resolve()
    made = changes.read(settings.model_copy(update={"home": home}))
    if made is None:
        say(f"`setup` has not run in {home}, so there is nothing to undo.")
        return 0
    directories = {path.resolve() for path in removal.data_directories(home)}
    directories |= {settings.data} if settings.data.is_dir() else set()
    with contextlib.ExitStack() as held:
        try:
            lock = held.enter_context(open(home / changes.LOCK, "a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HostError("`setup` is running. Nothing was removed") from None
        for directory in directories:
            try:
                held.enter_context(datadir.exclusive(directory))
            except HostError:
                raise HostError(f"a server is using {directory}. Stop it first") from None
        # A cluster's gateway locks no directory.
        for user in filter(None, (changes.service_user(name, home) for name in made.users)):
            if running := removal.processes_of(user.pw_uid):
                raise HostError(f"process {running[0]} is running as {user.pw_name}. Stop it first")
        say("Nothing is changed. This would be done:" if arguments.dry_run else "Undoing `setup`.")
        try:
            removal.Removal(home, made, dry_run=arguments.dry_run).undo(
                delete_data=arguments.delete_data,
                other_data=sorted(directories - {(home / "data").resolve()}),
            )
        except OSError as error:
            raise HostError(f"cannot remove {error.filename}: {error.strerror}") from error
    if not arguments.dry_run:
        say("Done. `pip uninstall kernelgate` removes the program itself.")
    return 0
