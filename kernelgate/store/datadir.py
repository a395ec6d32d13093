"""Creates the data directory, and locks it so that only one server uses it."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from kernelgate.errors import HostError
from kernelgate.store.sqlite import FILE_NAME

CLUSTER_MARK = "cluster"
"""The name of an empty file that marks a data directory whose database is elsewhere."""


def prepare(directory: Path, uid: int, gid: int) -> None:
    """Creates the directory if necessary, and closes it to all but the server's user."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        status = directory.stat()
        in_use = any((directory / name).exists() for name in (FILE_NAME, CLUSTER_MARK))
        if not in_use and (status.st_mode & stat.S_ISVTX or _holds_other_folders(directory)):
            raise HostError(f"{directory} holds other things. Name an empty data directory")
        if os.geteuid() == 0 and status.st_uid != uid:
            (chown if in_use else os.chown)(directory, uid, gid)
        directory.chmod(0o700)
    except OSError as error:
        raise HostError(f"cannot use the data directory {directory}: {error.strerror}") from error


def chown(directory: Path, uid: int, gid: int) -> None:
    for parent, _, files in os.walk(directory):
        for name in (".", *files):
            os.chown(os.path.join(parent, name), uid, gid, follow_symlinks=False)


def require(directory: Path) -> None:
    try:
        (directory / FILE_NAME).stat()
    except OSError as error:
        raise HostError(f"{directory} holds no data of a server: {error.strerror}") from error


def _holds_other_folders(directory: Path) -> bool:
    return any(entry.is_dir() and entry.name != "lost+found" for entry in directory.iterdir())


@contextlib.contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HostError(f"another server is using {directory}") from None
        yield
    finally:
        os.close(descriptor)
