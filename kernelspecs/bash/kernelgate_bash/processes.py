"""Signals the running cell's processes, by the tag that they inherit (guest/interrupts.py)."""

import contextlib
import os
import resource
import signal
import time

_TAG = resource.RLIMIT_RSS
_STEPS = ((0, signal.SIGINT), (0.5, signal.SIGTERM), (1, signal.SIGKILL))
"""What the processes of a cell that has not ended get, and after how many seconds."""


def pass_tag_to(shell: int) -> None:
    """The relay tags only the kernel's process group, and the shell has one of its own."""
    with contextlib.suppress(OSError):
        resource.prlimit(shell, _TAG, resource.getrlimit(_TAG))


def started_by_cell(shell: int, *, detached: bool = False) -> list[int]:
    """Parents come first. `detached` includes the processes that have a session of their own."""
    found = []
    everyone = {int(name) for name in os.listdir("/proc") if name.isdigit()}
    for pid in sorted(everyone - {os.getpid(), shell}):
        with contextlib.suppress(OSError):
            tagged = resource.prlimit(pid, _TAG) == resource.prlimit(shell, _TAG)
            if tagged and (detached or os.getsid(pid) == os.getsid(0)):
                found.append(pid)
    return found


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


class Stop:
    """One interrupt, from its arrival to the end of the cell."""

    def __init__(self, shell: int) -> None:
        self._shell = shell
        self._began = time.monotonic()
        self._sent: set[tuple[int, int]] = set()

    def press(self) -> None:
        """Called until the cell ends. The shell acts once the command that it waits for is over."""
        send([self._shell], signal.SIGRTMAX)
        elapsed = time.monotonic() - self._began
        number = [number for after, number in _STEPS if elapsed >= after][-1]
        found = started_by_cell(self._shell, detached=number == signal.SIGKILL)
        send([pid for pid in found if (pid, number) not in self._sent], number)
        self._sent.update((pid, number) for pid in found)

    def finish(self) -> None:
        """Background jobs ignore SIGINT, as they do in any script."""
        send(started_by_cell(self._shell), signal.SIGTERM)
