"""The system calls that set a run apart in a shared sandbox. Each raises `OSError` if it fails."""

import _signal  # type: ignore[import-not-found]
import ctypes
import errno
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_CLONE_VM, _CLONE_NEWPID = 0x100, 1 << 29
_OTHER_NAMESPACES = {"mount": 0x20000, "uts": 1 << 26, "ipc": 1 << 27, "network": 1 << 30}
_MOUNT_FLAGS = {"rw": 0, "ro": 1, "nosuid": 2, "nodev": 4, "noexec": 8, "noatime": 1024}
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_CAPBSET_DROP = 4, 22, 24
_READ_WRITE, _READ_EXECUTE, _MAP_PRIVATE_POPULATED, _MREMAP_TO_ADDRESS = 3, 5, 0x8022, 3
_CAPABILITY_VERSION = 0x20080522
_NUMBERS = {"x86_64": (165, 272), "aarch64": (40, 97)}
"""Of `mount` and `unshare`. gVisor runs on nothing else, and has no 32-bit calls."""
_MOUNT, _UNSHARE = _NUMBERS[os.uname().machine]

_libc = ctypes.CDLL(None, use_errno=True)
_clone, _unshare, _mount = _libc.clone, _libc.unshare, _libc.mount
_prctl, _capset = _libc.prctl, _libc.capset
_mmap, _mprotect, _mremap = _libc.mmap, _libc.mprotect, _libc.mremap
_mmap.argtypes, _mprotect.argtypes, _mremap.argtypes = ([ctypes.c_long] * n for n in (6, 3, 5))
_mmap.restype = _mremap.restype = ctypes.c_long
_clone.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
_mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p]
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]

_INIT_STACK = ctypes.create_string_buffer(16 << 10)
_RULES = ctypes.create_string_buffer(
    struct.pack("HBBI", 0x20, 0, 0, 0)  # Load the call's number.
    + struct.pack("HBBI", 0x15, 2, 0, _MOUNT)  # If it is this, skip two.
    + struct.pack("HBBI", 0x15, 1, 0, _UNSHARE)
    + struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000)  # Leave it to the profile's filter.
    + struct.pack("HBBI", 0x06, 0, 0, 0x50000 | errno.EPERM)
)
_FILTER = ctypes.create_string_buffer(struct.pack("HP", 5, ctypes.addressof(_RULES)))


def start_process_namespace() -> int:
    """The caller's later children are in it. Gives its first process, with whose death it ends.

    That only sleeps in libc's `pause`, on the caller's memory, because a fork is dear under gVisor.
    Precondition: the one before has been reaped, since they use the same stack.
    """
    _checked(_unshare(_CLONE_NEWPID))
    top = (ctypes.addressof(_INIT_STACK) + len(_INIT_STACK)) & ~15
    # It inherits this, which reaps the orphans that it adopts.
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    try:
        return _checked(_clone(_libc.pause, top, _CLONE_VM | _signal.SIGCHLD, None))
    finally:
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)


def enter_other_namespaces() -> None:
    _checked(_unshare(sum(_OTHER_NAMESPACES.values())))


def mount(kind: str, destination: str, options: list[str]) -> None:
    flags = sum(_MOUNT_FLAGS.get(option, 0) for option in set(options))
    data = ",".join(option for option in options if option not in _MOUNT_FLAGS)
    _checked(_mount(kind.encode(), destination.encode(), kind.encode(), flags, data.encode()))


def empty_bounding_set(capabilities: "Iterable[int]") -> None:
    """The caller keeps what it has, but no program that it starts can gain these."""
    for capability in capabilities:
        _checked(_prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0))


def drop_privileges(uid: int, gid: int) -> None:
    """For good, and for every descendant."""
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    _checked(_capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))
    _checked(_prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(_FILTER), 0, 0))


def own_proc_files() -> None:
    """A change of user hands /proc/self to root, and only an `exec` would hand it back."""
    _checked(_prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0))


def merge_libc_mappings() -> None:
    """Lay one copy over libc's code, which makes every later fork cheaper.

    On x86, gVisor patches each place that makes a system call. That cuts the mapping into dozens of
    pieces, and after a fork both sides take a fault for each.
    """
    if os.uname().machine != "x86_64":
        return
    with open("/proc/self/maps", "rb") as maps:
        spans = [line.split()[0] for line in maps if b" r-xp " in line and b"/libc.so" in line]
    for span in spans:
        start, end = (int(address, 16) for address in span.split(b"-"))
        size = end - start
        copy = _checked(_mmap(0, size, _READ_WRITE, _MAP_PRIVATE_POPULATED, -1, 0))
        ctypes.memmove(copy, start, size)
        _checked(_mprotect(copy, size, _READ_EXECUTE))
        _checked(_mremap(copy, size, size, _MREMAP_TO_ADDRESS, start))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
