"""Finds the files that may have been written through a memory mapping.

Under gVisor such a write changes no time stamp and raises no event. But it needs the file to be
open for both reading and writing, inotify reports each opening and each last close, and a mapping
puts that close off until it is unmapped. `/proc` shows what is open now, but is slow to read.
"""

import contextlib
import os
import struct

from kernelgate.guest.libc import checked, libc

_CLOSE_WRITE, _OPEN = 0x8, 0x20
_DONT_FOLLOW, _ONESHOT = 0x2000000, 0x80000000
_NEVER_STORED = (b"/dev/", b"/memfd:", b"/proc/", b"/run/", b"/tmp/")
_EVENT = struct.Struct("iIII")


class _OneShotWatches:
    """Watches files for one kind of inotify event.

    Each watch fires only once, so the number of files bounds the queue, whatever user code does.
    """

    def __init__(self, event: int) -> None:
        self._mask = event | _DONT_FOLLOW | _ONESHOT
        self._inodes: dict[int, int] = {}
        self._descriptor = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, path: str, inode: int) -> bool:
        watch = libc.inotify_add_watch(self._descriptor, os.fsencode(path), self._mask)
        if watch >= 0:
            self._inodes[watch] = inode
        return bool(watch >= 0)

    def fired(self) -> set[int]:
        """Returns the inodes whose watches have fired since the last call."""
        inodes = set()
        with contextlib.suppress(BlockingIOError):
            while self._inodes:
                # The events of a watch on a file carry no name, so all are of one size.
                for watch, *_ in _EVENT.iter_unpack(os.read(self._descriptor, 1 << 16)):
                    if watch in self._inodes:
                        inodes.add(self._inodes.pop(watch))
        return inodes

    def close(self) -> None:
        os.close(self._descriptor)


class MappedFiles:
    """Tracks which files are, or have lately been, writable through a mapping.

    Files are identified by inode, so hard links and renames need no special handling.
    """

    def __init__(self, prefix: str) -> None:
        """Only the files whose paths begin with `prefix` are tracked."""
        self._prefix = os.fsencode(prefix)
        self._opened, self._closed = _OneShotWatches(_OPEN), _OneShotWatches(_CLOSE_WRITE)
        self._unwatched: set[int] = set()
        self.writable: set[int] = set()
        """The files that could be written through a mapping when `refresh` last looked."""

    def watch(self, path: str, inode: int) -> None:
        if not (self._closed.add(path, inode) and self._opened.add(path, inode)):
            self._unwatched.add(inode)

    def take_events(self) -> tuple[set[int], set[int]]:
        """Returns the inodes that were opened since the last call, and those a writer closed.

        The caller must `watch` them again. A file that could not be watched counts as closed.
        """
        unwatched, self._unwatched = self._unwatched, set()
        return self._opened.fired(), self._closed.fired() | unwatched

    def refresh(self) -> None:
        """Reads `/proc` to find the files that are open for reading and writing, or mapped so."""
        self.writable = set()
        for process in os.listdir("/proc"):
            if process.isdigit() and int(process) != os.getpid():
                # A process may end meanwhile, which closes its files.
                with contextlib.suppress(OSError):
                    self._add_open(process)
                    self._add_mapped(process)

    def _add_open(self, process: str) -> None:
        for number in os.listdir(f"/proc/{process}/fd"):
            link = f"/proc/{process}/fd/{number}".encode()
            with contextlib.suppress(OSError):
                if self._is_tracked(os.readlink(link)):
                    with open(f"/proc/{process}/fdinfo/{number}", "rb") as file:
                        flags = int(file.read().partition(b"flags:")[2].split()[0], 8)
                    if flags & os.O_ACCMODE == os.O_RDWR:
                        self.writable.add(os.stat(link).st_ino)

    def _add_mapped(self, process: str) -> None:
        with open(f"/proc/{process}/maps", "rb", buffering=1 << 20) as file:
            for line in file:
                if b"s " in line:
                    _, access, _, _, inode, *path = line.split(maxsplit=5)
                    if b"w" in access and b"s" in access and path and self._is_tracked(path[0]):
                        self.writable.add(int(inode))

    def _is_tracked(self, path: bytes) -> bool:
        is_system = self._prefix == b"/"
        return path.startswith(self._prefix) and not (is_system and path.startswith(_NEVER_STORED))

    def close(self) -> None:
        self._opened.close()
        self._closed.close()
