"""Makes a sandbox cheap while its guest does nothing.

gVisor wakes itself every millisecond for its own bookkeeping, which costs an idle sandbox about 3%
of a CPU. Linux can round a thread's sleeps up instead. The guest's timers are then late by as
much, until the next check finds it at work.
"""

import contextlib
import os
import time
from pathlib import Path

from kernelgate.sandbox.cgroups import Cgroup

_THROTTLED_SLACK_NS = 40_000_000
_DEFAULT_SLACK_NS = 50_000
_QUIET_CPU_S = 0.002


class IdleThrottle:
    """Raises the timer slack of gVisor's threads while a sandbox is idle."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._sentry: int | None = None
        self._guest_cpu_s = -1.0
        self._throttled = False

    def check(self) -> None:
        """Throttles if the guest has been idle since the last call, and otherwise stops
        doing so.
        """
        with contextlib.suppress(OSError):
            self._sentry = self._sentry or find_sentry(self._cgroup)
            # This is the id of the process's CPU clock, as `clock_getcpuclockid` makes it.
            own_cpu_s = time.clock_gettime((~self._sentry << 3) | 2)
            before, self._guest_cpu_s = self._guest_cpu_s, self._cgroup.cpu_seconds() - own_cpu_s
            self._set(throttled=self._guest_cpu_s - before < _QUIET_CPU_S)

    def lift(self) -> None:
        """Stops throttling at once, because the guest is about to get work."""
        self._guest_cpu_s = -1
        with contextlib.suppress(OSError):
            self._set(throttled=False)

    def _set(self, *, throttled: bool) -> None:
        if throttled == self._throttled:
            return
        self._throttled = throttled
        slack = b"%d" % (_THROTTLED_SLACK_NS if throttled else _DEFAULT_SLACK_NS)
        for thread in os.listdir(f"/proc/{self._sentry}/task"):
            with (
                contextlib.suppress(OSError),
                open(f"/proc/{thread}/timerslack_ns", "wb", 0) as file,
            ):
                file.write(slack)


def find_sentry(cgroup: Cgroup) -> int:
    """Returns the pid of the sentry, gVisor's kernel. The guest's code runs in other processes."""
    return find_runsc_process(cgroup, b"runsc-sandbox")


def find_runsc_process(cgroup: Cgroup, name: bytes) -> int:
    """Returns the pid of the first process whose command line starts with `name`."""
    for pid in sorted(cgroup.pids()):
        if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(name):
            return pid
    raise ProcessLookupError
