"""The working directory as the host sees it: what changed, and writes from outside."""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from typing import Any

from kernelgate.guest.frames import CHUNK

ROOT = "/mnt/data"
MAX_ENTRIES = 10_000
MAX_PATH_BYTES = 512

_Signature = tuple[int, ...]
_REUSABLE: dict[str, Callable[[int], bool]] = {
    "directory": stat.S_ISDIR,
    "file": lambda mode: stat.S_ISREG(mode) and bool(mode & stat.S_IWUSR),
}


class Workdir:
    def __init__(self, root: str = ROOT) -> None:
        self._root = root
        self._known: dict[str, _Signature] = {}

    def used_bytes(self) -> int:
        """What this file system and /tmp hold. Both live in the sandbox's memory."""
        both = (os.statvfs(self._root), os.statvfs("/tmp"))
        return sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in both)

    def scan(self, max_bytes: int, send: Callable[[bytes], None]) -> dict[str, Any]:
        """List what changed since the last scan, passing the files' bytes to `send` in order."""
        before, self._known = self._known, {}
        changed = []
        skipped = 0
        pending = bytearray()
        for path, status in self._walk(""):
            if len(self._known) == MAX_ENTRIES:
                skipped += 1
                break
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            # Sparse files and hard links can add up to more than the disk holds.
            if size > max_bytes or not _portable(path):
                skipped += 1
                continue
            if before.get(path) != _signature(status):
                entry = self._describe(path, status, pending, send)
                if entry is None:
                    skipped += 1
                    continue
                changed.append(entry)
            max_bytes -= size
            self._known[path] = _signature(status)
        if pending:
            send(bytes(pending))
        removed = [path for path in before if path not in self._known]
        return {"changed": changed, "removed": removed, "skipped": skipped}

    def write(self, entry: dict[str, Any], offset: int, data: bytes) -> None:
        """Make `entry`, or one piece of it, replacing whatever of another type is in its way."""
        path = entry["path"]
        full = os.path.join(self._root, path)
        if offset == 0:
            self._make_parents(path)
            self._clear(full, unless=_REUSABLE.get(entry["type"]))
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
            if offset + len(data) < entry["size"]:
                return
            os.chmod(full, entry["mode"])
            os.utime(full, (entry["modified"], entry["modified"]))
        self._known[path] = _signature(os.lstat(full))

    def remove(self, path: str) -> None:
        full = os.path.join(self._root, path)
        if os.path.realpath(os.path.dirname(full)) == os.path.dirname(full):
            self._clear(full)
        self._known.pop(path, None)

    def _walk(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        try:
            names = sorted(os.listdir(os.path.join(self._root, folder)))
        except OSError:
            return
        for name in names:
            path = os.path.join(folder, name)
            try:
                status = os.lstat(os.path.join(self._root, path))
            except OSError:
                continue
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                yield path, status
                if stat.S_ISDIR(status.st_mode) and _portable(path):
                    yield from self._walk(path)

    def _describe(
        self, path: str, status: os.stat_result, pending: bytearray, send: Callable[[bytes], None]
    ) -> dict[str, Any] | None:
        full = os.path.join(self._root, path)
        entry = {"path": path, "mode": status.st_mode & 0o777, "modified": status.st_mtime}
        if stat.S_ISDIR(status.st_mode):
            return {**entry, "type": "directory"}
        try:
            if stat.S_ISLNK(status.st_mode):
                target = os.readlink(full)
                return {**entry, "type": "link", "target": target} if _portable(target) else None
            descriptor = os.open(full, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return None
        size = 0
        with contextlib.suppress(OSError):
            while data := os.read(descriptor, min(CHUNK, status.st_size - size)):
                size += len(data)
                pending += data
                if len(pending) >= CHUNK:
                    send(bytes(pending))
                    pending.clear()
        os.close(descriptor)
        return {**entry, "type": "file", "size": size}

    def _make_parents(self, path: str) -> None:
        full = self._root
        for name in path.split("/")[:-1]:
            full = os.path.join(full, name)
            self._clear(full, unless=stat.S_ISDIR)
            os.makedirs(full, exist_ok=True)

    @staticmethod
    def _clear(full: str, unless: Callable[[int], bool] | None = None) -> None:
        try:
            mode = os.lstat(full).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return
        if unless and unless(mode):
            return
        if stat.S_ISDIR(mode):
            shutil.rmtree(full)
        else:
            os.unlink(full)


def _signature(status: os.stat_result) -> _Signature:
    if stat.S_ISDIR(status.st_mode):
        return (stat.S_IFDIR,)
    return (status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _portable(path: str) -> bool:
    try:
        return len(path.encode()) <= MAX_PATH_BYTES
    except UnicodeEncodeError:
        return False
