"""Sends an interrupt to the kernel and to the processes that the running request started.

Before each request, the kernel's soft limit on resident memory is given a new value, its tag. A
process inherits its parent's limits, and keeps them through `exec`, a new process group, its
parent's death and a checkpoint. So the tag of any process tells which request it descends from, at
the cost of one system call for a request. Neither Linux nor gVisor enforces this limit.
"""

import contextlib
import itertools
import os
import resource
import signal
from collections.abc import Iterator

from kernelgate.guest.message import RawMessage

TAG_LIMIT = resource.RLIMIT_RSS
_FIRST_TAG = 1 << 50
_MAX_LISTINGS = 4


class Interrupter:
    """Tags each request's processes, and sends SIGINT to those of the running request."""

    def __init__(self, kernel_pid: int) -> None:
        self._session = os.getsid(0)
        self._kernel = [kernel_pid]
        self._tags = itertools.count(_FIRST_TAG)
        self._running: RawMessage | None = None

    def find_kernel_processes(self) -> None:
        """Notes all of the kernel's own processes, since its command may be a wrapper.

        Precondition: the kernel has run no code yet.
        """
        for pid in process_ids() - {*self._kernel}:
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) == self._kernel[0]:
                    self._kernel.append(pid)

    def note_request(self, request: RawMessage) -> None:
        """Gives the kernel a new tag. Call it before a shell message is sent to the kernel."""
        if self._running and request.type != "execute_request":
            return
        self._running = request
        tag = next(self._tags)
        for pid in self._kernel:
            # The process may have ended. If code has lowered the hard limit, the tag stays as it
            # is, and an interrupt reaches all that has started since.
            with contextlib.suppress(OSError):
                resource.prlimit(pid, TAG_LIMIT, (tag, resource.RLIM_INFINITY))

    def note_idle(self, status: RawMessage) -> None:
        """Notes the request's end, so that a late interrupt spares what the cell left running."""
        if self._running and status.parent.get("msg_id") == self._running.header.get("msg_id"):
            self._running = None

    def interrupt(self) -> None:
        started = self._started_by_request() if self._running else []
        # Parents come first, or one could see its child end and go on to its next statement.
        for pid in (*self._kernel, *started):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)

    def _started_by_request(self) -> list[int]:
        seen, found = {os.getpid(), *self._kernel}, list[int]()
        # More processes may start while these are being examined.
        for _ in range(_MAX_LISTINGS):
            if not (new := process_ids() - seen):
                break
            seen |= new
            found += filter(self._should_stop, sorted(new))
        return found

    def _should_stop(self, pid: int) -> bool:
        """Returns whether the process has the kernel's current tag and is in its Unix session.

        A process that called `setsid` is spared, as it would be in a terminal.
        """
        try:
            return tag_of(pid) == tag_of(self._kernel[0]) and os.getsid(pid) == self._session
        except OSError:
            return False


def tag_of(pid: int) -> int:
    """Returns the process's tag, or raises `OSError` if it has ended."""
    try:
        return resource.prlimit(pid, TAG_LIMIT)[0]
    except PermissionError:
        # The process is another user's.
        with open(f"/proc/{pid}/limits", "rb") as file:
            soft = file.read().partition(b"Max resident set")[2].split()[0]
        return int(soft) if soft.isdigit() else resource.RLIM_INFINITY


@contextlib.contextmanager
def tagging(tag: int) -> Iterator[None]:
    """Gives this tag to the processes that the relay starts during the block."""
    own = resource.getrlimit(TAG_LIMIT)
    resource.setrlimit(TAG_LIMIT, (tag, own[1]))
    try:
        yield
    finally:
        resource.setrlimit(TAG_LIMIT, own)


def process_ids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}
