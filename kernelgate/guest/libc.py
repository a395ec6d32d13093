"""The C library, for the system calls that Python's `os` lacks.

A shared sandbox's supervisor imports this module, so it must stay as light as `supervisor` says.
"""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
libc.clone.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
libc.inotify_add_watch.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32]


def checked(result: int) -> int:
    """Returns the result of a system call, or raises `OSError` if the call failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
