"""One pass over the working directory, which finds what differs from what the host was told.

The entries that the host knows keep their place and their room. Newcomers get what is left.
"""

import contextlib
import functools
import heapq
import os
import stat
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from kernelgate.guest import write_ahead
from kernelgate.guest.blocks import BLOCK, Hashes, Sender, Stretches, find_holes
from kernelgate.guest.mappings import Mappings
from kernelgate.guest.permissions import LIST, Permissions

MAX_ENTRIES = 10_000
MAX_PATH_BYTES = 4085
"""With `/mnt/data/` before it, this is the longest path that Linux takes."""
MAX_DEPTH = 256
MAX_HOLE_BYTES = 16 << 30
"""Bounds the time that one scan spends on sparse files, whose holes it has to read."""

_PAGE = 4096
_MAX_NAMED = 20
_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "fifo",
}


class Signature(NamedTuple):
    """The parts of a status by which a change shows."""

    mode: int = 0
    inode: int = 0
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    linked: bool = False
    """Whether it has other names. gVisor changes no time stamp when it gets one."""

    @classmethod
    def of(cls, status: os.stat_result) -> "Signature":
        mode, inode, modified_ns = status.st_mode, status.st_ino, status.st_mtime_ns
        if stat.S_ISDIR(mode):
            return cls(mode, inode, 0, modified_ns)
        size = status.st_size if stat.S_ISREG(mode) else 0
        return cls(mode, inode, size, modified_ns, status.st_ctime_ns, status.st_nlink > 1)


class Known(NamedTuple):
    """An entry as the host was last told of it."""

    signature: Signature
    hashes: Hashes
    link_group: str | None = None
    """A label that all names of a hard-linked file share, and that outlasts the sandbox."""


class _NoRoom(Exception):
    pass


class Scan:
    """Updates `known`. The files in `again` are sent whole, whether or not they have changed."""

    def __init__(
        self,
        root: str,
        known: dict[str, Known],
        mappings: Mappings,
        send: Callable[[bytes], None],
        again: Collection[str],
        max_bytes: int,
    ) -> None:
        self._root, self._known, self._mappings = root, known, mappings
        self._sender = Sender(send)
        self._again = again
        self._max_bytes = max_bytes
        self._permissions = Permissions()
        self._present: dict[str, os.stat_result] = {}
        self._newcomers: list[tuple[str, int]] = []
        self._unlisted: list[str] = []
        self._compared: set[str] = set()
        self._changed: dict[str, dict[str, Any]] = {}
        self._first_names: dict[int, str] = {}
        """By inode, the name under which this scan has read a file that has several."""
        self._hole_bytes = 0
        self.left_out: dict[str, str] = {}
        """The reason for each path."""

    def run(self, left_out_before: Collection[str]) -> dict[str, Any]:
        known = self._known
        with self._permissions:
            self._list("", os.lstat(self._root))
            gone = {
                path: known.pop(path).signature.inode
                for path in known.keys() - self._present.keys()
                if not path.startswith(tuple(self._unlisted))
            }
            self._compare_all(set(gone.values()), left_out_before)
            databases = self._send_logs()
        self._sender.flush()
        stale = [path for path in self.left_out if path in known and path in self._compared]
        named = heapq.nsmallest(_MAX_NAMED, self.left_out)
        return {
            "changed": list(self._changed.values()),
            "databases": databases,
            "removed": sorted(gone),
            "skipped": len(self.left_out),
            "stale": stale,
            "reasons": {path: self.left_out[path] for path in named},
        }

    def _compare_all(self, moved: set[int], left_out_before: Collection[str]) -> None:
        known, mappings, present = self._known, self._mappings, self._present
        opened, closed = mappings.take_events()
        opened -= mappings.writable
        suspects = closed | mappings.writable
        changed = []
        for path, status in present.items():
            last = known[path].signature
            if last.inode in suspects or path in self._again or Signature.of(status) != last:
                changed.append(path)
            elif last.inode in opened:
                mappings.watch(self._full(path), last.inode)
        # Those that shrink go first, since they make room.
        changed.sort(key=lambda path: present[path].st_size - known[path].signature.size)
        admitted = self._admit_newcomers(moved, left_out_before)
        for path in (*changed, *admitted):
            self._compare(path)
        if opened or closed or any(entry["type"] == "file" for entry in self._changed.values()):
            mappings.refresh()
            for path, status in present.items():
                if status.st_ino in mappings.writable and path not in self._compared:
                    self._compare(path)

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _list(self, folder: str, own: os.stat_result) -> None:
        """`folder` is empty or ends in a slash. Only entries that are known cost a system call."""
        try:
            self._permissions.grant(self._full(folder), own, LIST)
            with os.scandir(self._full(folder)) as listing:
                found = [(folder + entry.name, entry.inode()) for entry in listing]
            for path, inode in found:
                if path not in self._known:
                    self._newcomers.append((path, inode))
                else:
                    self._visit(path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            self._unlisted.append(folder)
            self.left_out[folder or "."] = "unreadable"

    def _visit(self, path: str) -> bool:
        """Note the entry's status, and list it if it is a folder. Sockets count as absent."""
        try:
            status = os.lstat(self._full(path))
        except (FileNotFoundError, NotADirectoryError):
            return False
        if stat.S_IFMT(status.st_mode) not in _TYPES:
            return False
        self._present[path] = status
        if stat.S_ISDIR(status.st_mode):
            self._list(f"{path}/", status)
        return True

    def _admit_newcomers(self, moved: set[int], left_out_before: Collection[str]) -> list[str]:
        """A known entry under a new name goes first, and one that was left out before goes last."""
        queue: list[tuple[bool, bool, str]] = []
        admitted: list[str] = []
        while self._newcomers or queue:
            for path, inode in self._newcomers:
                heapq.heappush(queue, (inode not in moved, path in left_out_before, path))
            self._newcomers.clear()
            path = heapq.heappop(queue)[-1]
            if len(self._known) + len(admitted) >= MAX_ENTRIES:
                self.left_out[path] = "count"
            elif len(os.fsencode(path)) > MAX_PATH_BYTES or path.count("/") >= MAX_DEPTH:
                self.left_out[path] = "name"
            else:
                try:
                    if self._visit(path):
                        admitted.append(path)
                except OSError:
                    self.left_out[path] = "unreadable"
        return admitted

    def _compare(self, path: str) -> None:
        """Report the entry if it differs from what is known of it."""
        self._compared.add(path)
        status, last = self._present[path], self._known.get(path)
        entry: dict[str, Any] = {}
        now = Known(Signature.of(status), [])
        try:
            if stat.S_ISLNK(status.st_mode):
                entry["target"] = os.readlink(self._full(path))
            elif first := self._first_names.get(status.st_ino):
                now = self._known[first]
                entry["same_as"] = first
            elif stat.S_ISREG(status.st_mode):
                before = last.hashes if last and path not in self._again else []
                entry, now = self._read(path, status, before)
        except FileNotFoundError:
            return
        except (_NoRoom, OSError) as error:
            self.left_out[path] = "size" if isinstance(error, _NoRoom) else "unreadable"
            return
        if now.signature.linked:
            group = self._link_groups.setdefault(status.st_ino, os.urandom(8).hex())
            now = now._replace(link_group=group)
        self._known[path] = now
        if now != last or path in self._again:
            self._changed[path] = entry | self._describe(path)

    def _describe(self, path: str) -> dict[str, Any]:
        signature, _, link_group = self._known[path]
        return {
            "path": path,
            "type": _TYPES[stat.S_IFMT(signature.mode)],
            "mode": stat.S_IMODE(signature.mode),
            "modified_ns": signature.modified_ns,
            "link_group": link_group,
        }

    def _read(
        self, path: str, status: os.stat_result, before: Hashes
    ) -> tuple[dict[str, Any], Known]:
        full, signature = self._full(path), Signature.of(status)
        with contextlib.ExitStack() as stack:
            with Permissions() as permissions:
                permissions.grant(full, status, stat.S_IRUSR)
                descriptor = os.open(full, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                self._mappings.watch(full, status.st_ino)
            if not status.st_mode & stat.S_IRUSR:
                # Granting the permission has moved this time stamp.
                signature = signature._replace(changed_ns=os.fstat(descriptor).st_ctime_ns)
            holes = self._holes(descriptor, status) if self._has_sparse_files else []
            fields, hashes = self._sender.send_file(descriptor, status.st_size, holes, before)
        if signature.linked:
            self._first_names[status.st_ino] = path
        return fields, Known(signature, hashes)

    @functools.cached_property
    def _link_groups(self) -> dict[int, str]:
        known = self._known.values()
        return {each.signature.inode: each.link_group for each in known if each.link_group}

    @functools.cached_property
    def _has_sparse_files(self) -> bool:
        """gVisor counts holes in `st_blocks`, so only the disk's total shows that there are any."""
        files = {s.st_ino: s.st_size for s in self._present.values() if stat.S_ISREG(s.st_mode)}
        disk = os.statvfs(self._root)
        used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        return sum(map(_pages, files.values())) > min(used, self._max_bytes)

    @functools.cached_property
    def _data_bytes(self) -> dict[int, int]:
        """By inode, the room that the stored copy of each file would take on a new disk."""
        inodes = {status.st_ino for status in self._present.values()}
        return {
            signature.inode: _pages(max(signature.size - hashes.count(None) * BLOCK, 0))
            for signature, hashes, _ in self._known.values()
            if signature.inode in inodes
        }

    @functools.cached_property
    def _room(self) -> int:
        return self._max_bytes - sum(self._data_bytes.values())

    def _holes(self, descriptor: int, status: os.stat_result) -> Stretches:
        """Holes are found in whole blocks, so what is left may not fit on a new disk."""
        if status.st_size > MAX_HOLE_BYTES - self._hole_bytes + self._max_bytes:
            raise _NoRoom
        holes = find_holes(descriptor, status.st_size)
        hole_bytes = sum(end - start for start, end in holes)
        data_bytes = _pages(status.st_size - hole_bytes)
        growth = data_bytes - self._data_bytes.get(status.st_ino, 0)
        self._hole_bytes += hole_bytes
        if growth > max(self._room, 0):
            raise _NoRoom
        self._room -= growth
        self._data_bytes[status.st_ino] = data_bytes
        return holes

    def _send_logs(self) -> list[dict[str, Any]]:
        """Describe each changed SQLite database as it is with its write-ahead log applied."""
        databases, room = [], self._max_bytes
        names = {path.removesuffix(write_ahead.SUFFIX) for path in self._changed}
        for path in sorted(name for name in names if name + write_ahead.SUFFIX in self._known):
            if path in self._known and (size := self._known[path].signature.size):
                with write_ahead.log_of(self._full(path)) as log:
                    if log and log.database_size <= room:
                        room -= log.database_size
                        databases.append(self._sender.send_log(log, size) | self._describe(path))
        return databases


def _pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE
