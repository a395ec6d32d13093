"""Lets the relay read and write files whose modes shut out even their owner."""

import contextlib
import os
import stat

LIST = stat.S_IRUSR | stat.S_IXUSR
CHANGE = stat.S_IRWXU


class Permissions(contextlib.ExitStack):
    """Adds permission bits until its `with` block ends. The relay runs as the files' owner."""

    def grant(self, path: str, status: os.stat_result, bits: int) -> None:
        if status.st_mode & bits != bits:
            os.chmod(path, stat.S_IMODE(status.st_mode) | bits)
            self.callback(_restore_mode, path, status, bits)


def _restore_mode(path: str, before: os.stat_result, bits: int) -> None:
    """Restores the mode, unless a running program has changed it meanwhile."""
    with contextlib.suppress(OSError):
        now = os.lstat(path)
        if os.path.samestat(now, before) and now.st_mode == before.st_mode | bits:
            os.chmod(path, stat.S_IMODE(before.st_mode))


def open_for_reading(path: str, status: os.stat_result) -> int:
    """Opens the file that `os.lstat` described as `status`, whatever its mode."""
    with Permissions() as permissions:
        permissions.grant(path, status, stat.S_IRUSR)
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
