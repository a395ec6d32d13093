"""Makes a process group that a command can join without being its leader."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

from kernelgate.guest.libc import checked, libc

_CLONE_VM, _CLONE_VFORK = 0x100, 0x4000

_STACK = ctypes.create_string_buffer(64 << 10)


@contextlib.contextmanager
def new() -> Iterator[int]:
    """Yields the id of a new group. After the block, the group lasts while it has members.

    The group's leader calls `setpgrp` and exits, and as a zombie keeps the group until it is
    reaped. It shares the caller's memory, because a fork or an `exec` takes milliseconds under
    gVisor.
    """
    top = (ctypes.addressof(_STACK) + len(_STACK)) & ~15
    leader = checked(libc.clone(libc.setpgrp, top, _CLONE_VM | _CLONE_VFORK | signal.SIGCHLD, None))
    try:
        yield leader
    finally:
        os.waitpid(leader, 0)
