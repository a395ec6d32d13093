"""The system calls that set a run apart in a shared sandbox. Each raises `OSError` if it fails."""

import ctypes
import errno
import os
import struct

_NEW_NAMESPACES = sum(
    {"mount": 0x20000, "uts": 1 << 26, "ipc": 1 << 27, "pid": 1 << 29, "net": 1 << 30}.values()
)
_SIGCHLD = 17
_MOUNT_FLAGS = {"ro": 1, "nosuid": 2, "nodev": 4, "noexec": 8, "noatime": 1024, "rw": 0}
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_CAPBSET_DROP = 4, 22, 24
_CAPABILITY_VERSION = 0x20080522
_NUMBERS = {"x86_64": (56, 165), "aarch64": (220, 40)}
"""Of `clone` and `mount`. gVisor runs on nothing else, and has no 32-bit calls."""
_CLONE, _MOUNT = _NUMBERS[os.uname().machine]

# It keeps the interpreter's lock during a call, as a fork must.
_libc = ctypes.PyDLL(None, use_errno=True)
_syscall, _mount, _prctl, _capset = _libc.syscall, _libc.mount, _libc.prctl, _libc.capset
_syscall.argtypes = [ctypes.c_long] * 6
_mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p]
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]

_DENY_MOUNT = ctypes.create_string_buffer(
    struct.pack("HBBI", 0x20, 0, 0, 0)  # Load the call's number.
    + struct.pack("HBBI", 0x15, 0, 1, _MOUNT)  # Unless it is `mount`, skip one.
    + struct.pack("HBBI", 0x06, 0, 0, 0x50000 | errno.EPERM)
    + struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)  # Leave it to the profile's filter.
)
_FILTER = ctypes.create_string_buffer(struct.pack("HP", 4, ctypes.addressof(_DENY_MOUNT)))


def fork_apart() -> int:
    """Like `os.fork`, but the child is process 1 of new namespaces.

    Precondition: the caller is process 1 and has one thread. So no lock is held, and the thread id
    that libc and Python remember is right for the child too.
    """
    return _checked(_syscall(_CLONE, _NEW_NAMESPACES | _SIGCHLD, 0, 0, 0, 0))


def mount(kind: str, destination: str, options: list[str]) -> None:
    flags = sum(_MOUNT_FLAGS.get(option, 0) for option in set(options))
    data = ",".join(option for option in options if option not in _MOUNT_FLAGS)
    _checked(_mount(kind.encode(), destination.encode(), kind.encode(), flags, data.encode()))


def empty_bounding_set(capabilities: list[int]) -> None:
    """The caller keeps what it has, but no program that it starts can gain these."""
    for capability in capabilities:
        _checked(_prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0))


def drop_privileges(uid: int, gid: int) -> None:
    """For good, and for every descendant."""
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    _checked(_capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    _checked(_prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(_FILTER), 0, 0))


def set_inspectable(inspectable: bool) -> None:
    """Whether the same user's other processes may read and write this one through /proc."""
    _checked(_prctl(_PR_SET_DUMPABLE, inspectable, 0, 0, 0))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
