"""Writes a run's files, and reads back what its compiler made.

`folders` holds descriptors of the working directory and the build directory, in that order.
"""

import contextlib
import os
import stat
from collections.abc import Sequence

from kernelgate.guest.frames import CHUNK


def append(
    folders: Sequence[int], data: bytes, path: str, executable: bool, in_build_dir: bool
) -> None:
    folder, names = folders[in_build_dir], path.split("/")
    for depth in range(1, len(names)):
        with contextlib.suppress(FileExistsError):
            os.mkdir("/".join(names[:depth]), dir_fd=folder)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    descriptor = os.open(path, flags, 0o777 if executable else 0o666, dir_fd=folder)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def list_files(folders: Sequence[int]) -> list[tuple[str, bool, bool, int]]:
    """Returns (path, is executable, is in the build directory, size) for each regular file."""
    found = []
    for in_build_dir, folder in zip((False, True), folders, strict=True):
        for parent, _, names, descriptor in os.fwalk(dir_fd=folder):
            for name in names:
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    path, executable = f"{parent}/{name}"[2:], bool(status.st_mode & stat.S_IXUSR)
                    found.append((path, executable, in_build_dir, status.st_size))
    return found


def read(folders: Sequence[int], path: str, in_build_dir: bool, offset: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY, dir_fd=folders[in_build_dir])
    try:
        return os.pread(descriptor, CHUNK, offset)
    finally:
        os.close(descriptor)
