"""Signals the running cell's processes, by the tag that they inherit (guest/interrupts.py)."""

import contextlib
import os
import resource
import signal
import time

_TAG = resource.RLIMIT_RSS
_STEPS = ((0, signal.SIGINT), (0.5, signal.SIGTERM), (1, signal.SIGKILL))
"""After how many seconds the processes of an interrupted cell get which signal."""


def pass_tag_to(shell: int) -> None:
    """Copies the kernel's tag to the shell. The relay tags only the kernel's own process group."""
    with contextlib.suppress(OSError):
        resource.prlimit(shell, _TAG, resource.getrlimit(_TAG))


def started_by_cell(shell: int, *, detached: bool = False) -> list[int]:
    """Returns the cell's pids, parents first. `detached` includes those that called `setsid`."""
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


class Interruption:
    """One interrupt, from its arrival to the end of the cell."""

    def __init__(self, shell: int) -> None:
        self._shell = shell
        self._began = time.monotonic()
        self._sent: set[tuple[int, int]] = set()

    def send_due_signals(self) -> None:
        """Sends the signals that are due. Call it again and again until the cell has ended.

        The shell acts on its own signal only once the command that it is waiting for has ended.
        """
        send([self._shell], signal.SIGRTMAX)
        elapsed = time.monotonic() - self._began
        number = [number for after, number in _STEPS if elapsed >= after][-1]
        found = started_by_cell(self._shell, detached=number == signal.SIGKILL)
        send([pid for pid in found if (pid, number) not in self._sent], number)
        self._sent.update((pid, number) for pid in found)

    def finish(self) -> None:
        """Terminates the cell's background jobs, which ignore SIGINT as they do in any script."""
        send(started_by_cell(self._shell), signal.SIGTERM)
