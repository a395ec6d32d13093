"""A program that mounts host folders, read-only, in a sandbox that is already running.

    attaching.py JAIL_PID GOFER_PID FOLDER [NAME SOURCE]...

gVisor reads the host's files through the mount namespace of its gofer process, so each SOURCE is
mounted there as FOLDER/NAME. The server's user made that namespace, and so needs no privilege. This
is a program of its own because a process cannot leave a user namespace again. It needs Linux 5.2.
"""

import ctypes
import os
import sys

_CLONE_NEWNS = 0x20000
_MS_READ_ONLY_BIND = 0x1 | 0x2 | 0x4 | 0x20 | 0x1000
"""The flags that remount a bind mount as read-only, nosuid and nodev."""
_MS_BIND = 0x1000
_OPEN_TREE, _MOVE_MOUNT = 428, 429
_AT_FDCWD, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := int(getattr(_libc, function)(*wide))) < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _enter_with_own_mounts(user_namespace: int) -> None:
    if not os.path.samestat(os.fstat(user_namespace), os.stat("/proc/self/ns/user")):
        _call("setns", user_namespace, 0)
        _call("unshare", _CLONE_NEWNS)


def main() -> None:
    jail, gofer, folder, *pairs = sys.argv[1:]
    sources = dict(zip(map(os.fsencode, pairs[::2]), map(os.fsencode, pairs[1::2]), strict=True))
    jail_users = os.open(f"/proc/{jail}/ns/user", os.O_RDONLY)
    gofer_users = os.open(f"/proc/{gofer}/ns/user", os.O_RDONLY)
    gofer_mounts = os.open(f"/proc/{gofer}/ns/mnt", os.O_RDONLY)
    destination = os.open(f"/proc/{gofer}/root{folder}", os.O_PATH)
    _enter_with_own_mounts(jail_users)
    for source in sources.values():
        _call("mount", source, source, None, _MS_BIND, None)
        # A flag that the host's own mount has cannot be cleared.
        noexec = os.statvfs(source).f_flag & os.ST_NOEXEC
        _call("mount", None, source, None, _MS_READ_ONLY_BIND | noexec, None)
    # Passing into the inner user namespace locks the flags, so gVisor could not change them.
    _enter_with_own_mounts(gofer_users)
    trees = {
        name: _call("syscall", _OPEN_TREE, _AT_FDCWD, source, _OPEN_TREE_CLONE)
        for name, source in sources.items()
    }
    _call("setns", gofer_mounts, 0)
    for name, tree in trees.items():
        _call("syscall", _MOVE_MOUNT, tree, b"", destination, name, _MOVE_MOUNT_F_EMPTY_PATH)


if __name__ == "__main__":
    main()
