"""One pass over the working directory, which finds what differs from what the host was told.

The entries that the host knows keep their place and their room. Newcomers get what is left.
"""

import contextlib
import heapq
import os
import stat
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from kernelgate.guest.frames import CHUNK
from kernelgate.guest.mappings import Mappings

MAX_ENTRIES = 10_000
MAX_PATH_BYTES = 512
BLOCK = 64 << 10
"""The unit in which a file is compared with its last copy. It divides `CHUNK`."""

_PAGE = 4096
_MAX_NAMED = 20


class Known(NamedTuple):
    """An entry as the host was last told of it."""

    mode: int
    inode: int
    size: int
    times: tuple[int, int]
    blocks: list[int]

    @classmethod
    def of(cls, status: os.stat_result, blocks: list[int]) -> "Known":
        if stat.S_ISDIR(status.st_mode):
            return cls(stat.S_IFDIR, status.st_ino, 0, (0, 0), blocks)
        size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(status.st_mode, status.st_ino, size, times, blocks)


def hash_blocks(data: bytes) -> list[int]:
    """Python's own hash is SipHash under this process's key, and faster than any in hashlib."""
    return [hash(data[start : start + BLOCK]) for start in range(0, len(data), BLOCK)]


class Scan:
    """Updates `known`. The files in `again` are sent whole, whether or not they have changed."""

    def __init__(
        self,
        root: str,
        known: dict[str, Known],
        mappings: Mappings,
        send: Callable[[bytes], None],
        again: Collection[str],
    ) -> None:
        self._root, self._known, self._mappings, self._send = root, known, mappings, send
        self._again = again
        self._present: dict[str, os.stat_result] = {}
        self._newcomers: list[tuple[str, int]] = []
        self._unlisted: list[str] = []
        self._compared: set[str] = set()
        self._changed: list[dict[str, Any]] = []
        self._pending = bytearray()
        self._room = 0
        self.left_out: dict[str, str] = {}
        """The reason for each path."""

    def run(self, max_bytes: int, left_out_before: Collection[str]) -> dict[str, Any]:
        known, mappings = self._known, self._mappings
        opened, closed = mappings.take_events()
        opened -= mappings.writable
        suspects = closed | mappings.writable
        self._list("")
        gone = {
            path: known.pop(path).inode
            for path in known.keys() - self._present.keys()
            if not path.startswith(tuple(self._unlisted))
        }
        self._room = max_bytes - sum(_pages(entry.size) for entry in known.values())
        changed = []
        for path, status in self._present.items():
            last = known[path]
            if (
                last.inode in suspects
                or path in self._again
                or Known.of(status, last.blocks) != last
            ):
                changed.append(path)
            elif last.inode in opened:
                mappings.watch(self._full(path), last.inode)
        # Those that shrink go first, since they make room.
        for path in sorted(changed, key=lambda p: self._present[p].st_size - known[p].size):
            self._compare(path, self._present[path])
        self._admit_newcomers(set(gone.values()), left_out_before)
        if opened or closed or any(entry["type"] == "file" for entry in self._changed):
            mappings.refresh()
            for path, status in self._present.items():
                if status.st_ino in mappings.writable and path not in self._compared:
                    self._compare(path, status)
        if self._pending:
            self._send(bytes(self._pending))
        stale = [path for path in self.left_out if path in known and path in self._compared]
        named = heapq.nsmallest(_MAX_NAMED, self.left_out)
        return {
            "changed": self._changed,
            "removed": sorted(gone),
            "skipped": len(self.left_out),
            "stale": stale,
            "reasons": {_printable(path): self.left_out[path] for path in named},
        }

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _list(self, folder: str) -> None:
        """`folder` is empty or ends in a slash. Only entries that are known cost a system call."""
        try:
            with os.scandir(self._full(folder)) as listing:
                found = [(folder + entry.name, entry.inode()) for entry in listing]
            for path, inode in found:
                if path not in self._known:
                    self._newcomers.append((path, inode))
                elif status := self._status(path):
                    self._present[path] = status
                    if stat.S_ISDIR(status.st_mode):
                        self._list(f"{path}/")
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            self._unlisted.append(folder)
            self.left_out[folder or "."] = "unreadable"

    def _status(self, path: str) -> os.stat_result | None:
        """None for what is gone, and for pipes and sockets."""
        try:
            status = os.lstat(self._full(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        storable = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return status if storable else None

    def _admit_newcomers(self, moved: set[int], left_out_before: Collection[str]) -> None:
        """A known entry under a new name goes first, and one that was left out before goes last."""
        queue: list[tuple[bool, bool, str]] = []
        while self._newcomers or queue:
            for path, inode in self._newcomers:
                heapq.heappush(queue, (inode not in moved, path in left_out_before, path))
            self._newcomers.clear()
            path = heapq.heappop(queue)[-1]
            if len(self._known) >= MAX_ENTRIES:
                self.left_out[path] = "count"
            elif not _portable(path):
                self.left_out[path] = "name"
            else:
                try:
                    status = self._status(path)
                except OSError:
                    self.left_out[path] = "unreadable"
                    continue
                if status:
                    self._compare(path, status)
                    if stat.S_ISDIR(status.st_mode):
                        self._list(f"{path}/")

    def _compare(self, path: str, status: os.stat_result) -> None:
        """Report the entry if it differs from what is known of it."""
        self._compared.add(path)
        last, now = self._known.get(path), Known.of(status, [])
        growth = _pages(now.size) - _pages(last.size if last else 0)
        # Sparse files and hard links can add up to more than the disk holds.
        if growth > max(self._room, 0):
            self.left_out[path] = "size"
            return
        entry = {"path": path, "mode": status.st_mode & 0o777, "modified": status.st_mtime}
        try:
            if stat.S_ISDIR(status.st_mode):
                entry["type"] = "directory"
            elif stat.S_ISLNK(status.st_mode):
                target = os.readlink(self._full(path))
                if not _portable(target):
                    self.left_out[path] = "name"
                    return
                entry |= {"type": "link", "target": target}
            else:
                entry |= self._read(path, now, last.blocks if last else [])
        except OSError:
            self.left_out[path] = "unreadable"
            return
        self._room -= growth
        self._known[path] = now
        if now != last or path in self._again:
            self._changed.append(entry)

    def _read(self, path: str, now: Known, before: list[int]) -> dict[str, Any]:
        """Sends the blocks that differ, and fills `now.blocks`."""
        if path in self._again:
            before = []
        descriptor = os.open(self._full(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        self._mappings.watch(self._full(path), now.inode)
        size = 0
        unchanged: list[list[int]] = []
        with contextlib.suppress(OSError):
            while data := os.read(descriptor, min(CHUNK, now.size - size)):
                for number, block in enumerate(hash_blocks(data)):
                    piece = memoryview(data)[number * BLOCK : (number + 1) * BLOCK]
                    if before[len(now.blocks) : len(now.blocks) + 1] != [block]:
                        self._pending += piece
                    elif unchanged and unchanged[-1][1] == size:
                        unchanged[-1][1] += len(piece)
                    else:
                        unchanged.append([size, size + len(piece)])
                    now.blocks.append(block)
                    size += len(piece)
                if len(self._pending) >= CHUNK:
                    self._send(bytes(self._pending))
                    self._pending.clear()
                if len(data) % BLOCK:
                    break
        os.close(descriptor)
        return {"type": "file", "size": size, "unchanged": unchanged}


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE


def _portable(path: str) -> bool:
    try:
        return len(path.encode()) <= MAX_PATH_BYTES
    except UnicodeEncodeError:
        return False


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")[:MAX_PATH_BYTES]
