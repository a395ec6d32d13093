"""The working directory as the host sees it: what changed, and writes from outside."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Collection
from typing import Any

from kernelgate.guest.mappings import Mappings
from kernelgate.guest.scan import Known, Scan, hash_blocks

ROOT = "/mnt/data"


class Workdir:
    def __init__(self, root: str = ROOT) -> None:
        self._root = root
        self._known: dict[str, Known] = {}
        self._left_out: Collection[str] = ()
        self._mappings = Mappings(root)
        self._written: list[int] = []
        """The block hashes of the file that the host is writing."""

    def used_bytes(self) -> int:
        """What this file system and /tmp hold. Both live in the sandbox's memory."""
        both = (os.statvfs(self._root), os.statvfs("/tmp"))
        return sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in both)

    def scan(
        self, max_bytes: int, again: Collection[str], send: Callable[[bytes], None]
    ) -> dict[str, Any]:
        """List what changed since the last scan, passing the changed bytes to `send` in order."""
        scan = Scan(self._root, self._known, self._mappings, send, again)
        changes = scan.run(max_bytes, self._left_out)
        self._left_out = scan.left_out
        return changes

    def write(self, entry: dict[str, Any], offset: int, data: bytes) -> None:
        """Make `entry`, or one `CHUNK` of it, replacing whatever of another type is in its way.

        `EFBIG` means that the file would not fit, and that nothing was touched.
        """
        path = entry["path"]
        full = os.path.join(self._root, path)
        if offset == 0:
            self._check_room(full, entry["size"])
            self._make_parents(path)
            self._clear(full, unless=_REUSABLE.get(entry["type"]))
            self._written = []
        if entry["type"] == "directory":
            os.makedirs(full, exist_ok=True)
        elif entry["type"] == "link":
            os.symlink(entry["target"], full)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (0 if offset else os.O_TRUNC)
            descriptor = os.open(full, flags, 0o600)
            with open(descriptor, "wb") as file:
                file.seek(offset)
                file.write(data)
            self._written += hash_blocks(data)
            if offset + len(data) < entry["size"]:
                return
            self._mappings.watch(full, os.lstat(full).st_ino)
            os.chmod(full, entry["mode"])
            os.utime(full, (entry["modified"], entry["modified"]))
        self._known[path] = Known.of(os.lstat(full), self._written)

    def remove(self, path: str) -> None:
        full = os.path.join(self._root, path)
        if os.path.realpath(os.path.dirname(full)) == os.path.dirname(full):
            self._clear(full)
        forgotten = self._known.pop(path, None)
        if forgotten and stat.S_ISDIR(forgotten.mode):
            self._known = {p: k for p, k in self._known.items() if not p.startswith(f"{path}/")}

    def _check_room(self, full: str, size: int) -> None:
        disk = os.statvfs(self._root)
        free = disk.f_bavail * disk.f_frsize
        if size > free and size > free + (os.lstat(full).st_size if os.path.lexists(full) else 0):
            raise OSError(errno.EFBIG, "the file does not fit")

    def _make_parents(self, path: str) -> None:
        names = path.split("/")
        for depth in range(1, len(names)):
            parent = "/".join(names[:depth])
            full = os.path.join(self._root, parent)
            self._clear(full, unless=_is_folder)
            os.makedirs(full, exist_ok=True)
            self._known[parent] = Known.of(os.lstat(full), [])

    @staticmethod
    def _clear(full: str, unless: Callable[[os.stat_result], bool] | None = None) -> None:
        try:
            status = os.lstat(full)
        except (FileNotFoundError, NotADirectoryError):
            return
        if unless and unless(status):
            return
        if _is_folder(status):
            shutil.rmtree(full)
        else:
            os.unlink(full)


def _is_folder(status: os.stat_result) -> bool:
    return stat.S_ISDIR(status.st_mode)


def _is_overwritable(status: os.stat_result) -> bool:
    """Writing to a file that has other names would change those too."""
    mode = status.st_mode
    return stat.S_ISREG(mode) and bool(mode & stat.S_IWUSR) and status.st_nlink == 1


_REUSABLE = {"directory": _is_folder, "file": _is_overwritable}
