"""Makes a process group that a command can join without being its leader."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator

_CLONE_VM, _CLONE_VFORK = 0x100, 0x4000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.clone.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
_STACK = ctypes.create_string_buffer(64 << 10)


@contextlib.contextmanager
def new() -> Iterator[int]:
    """Gives the group's id. After the block, the group lasts for as long as it has members.

    Its leader calls `setpgrp` and ends, and as a zombie keeps the group until it is collected. It
    runs on the caller's memory, because a fork or an `exec` takes milliseconds under gVisor.
    """
    top = (ctypes.addressof(_STACK) + len(_STACK)) & ~15
    leader = _libc.clone(_libc.setpgrp, top, _CLONE_VM | _CLONE_VFORK | signal.SIGCHLD, None)
    if leader < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        yield leader
    finally:
        os.waitpid(leader, 0)
