"""Finds the files that may have been written through a memory mapping.

Under gVisor such a write changes no time stamp and raises no event. But it needs the file to be
open for both reading and writing, inotify reports each opening and each last close, and a mapping
puts that close off until it is unmapped. `/proc` shows what is open now, but is slow to read.
"""

import contextlib
import ctypes
import os
import struct

_CLOSE_WRITE, _OPEN = 0x8, 0x20
_DONT_FOLLOW, _ONESHOT = 0x2000000, 0x80000000
_EVENT = struct.Struct("iIII")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.inotify_add_watch.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32]


class _Watches:
    """Each watch fires once, so the queue is bounded by the number of files, whatever code does."""

    def __init__(self, event: int) -> None:
        self._mask = event | _DONT_FOLLOW | _ONESHOT
        self._inodes: dict[int, int] = {}
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify is not available")

    def add(self, path: str, inode: int) -> bool:
        watch = _libc.inotify_add_watch(self._descriptor, os.fsencode(path), self._mask)
        if watch >= 0:
            self._inodes[watch] = inode
        return bool(watch >= 0)

    def fired(self) -> set[int]:
        inodes = set()
        with contextlib.suppress(BlockingIOError):
            while self._inodes:
                # The events of a watch on a file carry no name, so all are of one size.
                for watch, *_ in _EVENT.iter_unpack(os.read(self._descriptor, 1 << 16)):
                    if watch in self._inodes:
                        inodes.add(self._inodes.pop(watch))
        return inodes


class Mappings:
    """Files are named by inode here, so that hard links and renames need no thought."""

    def __init__(self, root: str) -> None:
        self._prefix = os.fsencode(root) + b"/"
        self._opened, self._closed = _Watches(_OPEN), _Watches(_CLOSE_WRITE)
        self._unwatched: set[int] = set()
        self.writable: set[int] = set()
        """The files that could be written through a mapping when `refresh` last looked."""

    def watch(self, path: str, inode: int) -> None:
        if not (self._closed.add(path, inode) and self._opened.add(path, inode)):
            self._unwatched.add(inode)

    def take_events(self) -> tuple[set[int], set[int]]:
        """The files that were opened, and those that a writer closed. Watch them again."""
        unwatched, self._unwatched = self._unwatched, set()
        return self._opened.fired(), self._closed.fired() | unwatched

    def refresh(self) -> None:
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
                if os.readlink(link).startswith(self._prefix):
                    with open(f"/proc/{process}/fdinfo/{number}", "rb") as file:
                        flags = int(file.read().partition(b"flags:")[2].split()[0], 8)
                    if flags & os.O_ACCMODE == os.O_RDWR:
                        self.writable.add(os.stat(link).st_ino)

    def _add_mapped(self, process: str) -> None:
        with open(f"/proc/{process}/maps", "rb", buffering=1 << 20) as file:
            for line in file:
                if self._prefix in line:
                    _, access, _, _, inode, *_ = line.split()
                    if b"w" in access and b"s" in access:
                        self.writable.add(int(inode))
