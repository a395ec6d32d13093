"""The run agent of a shared sandbox. `supervisor.py` shows the processes there."""

import errno
import os
import signal
import time
from collections.abc import Sequence
from typing import Any

from kernelgate.guest import channel
from kernelgate.guest.channel import Channel
from kernelgate.guest.frames import Frame
from kernelgate.guest.process import ChildPipes
from kernelgate.guest.run_agent import RunAgent, signal_all
from kernelgate.guest.stdio import HostConnection

_KILL_ATTEMPTS = 250


class _LaunchedChild(ChildPipes):
    """A compiler, whose exit the launcher reports, or the program, whose exit the
    supervisor does.
    """

    def __init__(self, reporter: Channel) -> None:
        super().__init__()
        self.wakeup = reporter.fileno()
        self._reporter = reporter

    def reap(self) -> int:
        try:
            return channel.receive(self._reporter)[0]
        except EOFError:
            return -signal.SIGKILL


class SharedRunAgent(RunAgent):
    """A run agent that stays outside the runs' namespaces, and has a launcher start each child.

    It takes one more request, `renew`, which ends a run and prepares for the next. The reply is the
    number of processes and threads that the run created.
    """

    _launcher: Channel
    _disks: Sequence[int]

    def __init__(self, supervisor: Channel) -> None:
        super().__init__(HostConnection())
        self._supervisor = supervisor
        self._pid = 0
        self._launched = False
        self._begin_run()

    def _answer(self, request: Frame) -> bytes:
        if request.kind != "renew":
            return super()._answer(request)
        before = self._pid
        self._end_run()
        self._begin_run()
        # Ids are handed out in order, and the new namespace's first process took one.
        return b"%d" % (self._pid - before - 1)

    def _begin_run(self) -> None:
        """Has the supervisor fork a launcher, and receives the descriptors of its new disks."""
        self._launcher, theirs = channel.pair()
        channel.send(self._supervisor, 0, [theirs.fileno()])
        theirs.close()
        self._pid, _ = channel.receive(self._supervisor)
        _, (work, temporary, build) = channel.receive(self._launcher)
        self._disks, self._folders = (work, temporary), (work, build)
        self._launched = False
        self._peak_disk = self._recent_disk = 0

    def _end_run(self) -> None:
        """Kills all processes of the run and releases its disks. Raises if one survives."""
        if not self._launched:
            signal_all(signal.SIGKILL)
            channel.receive(self._supervisor)
        self._launcher.close()
        for descriptor in {*self._disks, *self._folders}:
            os.close(descriptor)
        # gVisor kills a namespace's processes when its first one ends, but does not wait for them.
        for _ in range(_KILL_ATTEMPTS):
            if not signal_all(signal.SIGKILL):
                return
            time.sleep(0.001)
        raise OSError(errno.EBUSY, "a process of the last run is still there")

    def _spawn(self, options: dict[str, Any], stdin: int) -> ChildPipes:
        child = _LaunchedChild(self._supervisor if options["last"] else self._launcher)
        channel.send_options(self._launcher, options, [stdin, *child.write_ends])
        try:
            number, _ = channel.receive(self._launcher)
        except EOFError:
            number = 0
        if number:
            raise OSError(number, os.strerror(number))
        self._launched = options["last"]
        return child

    def _kill_remaining(self) -> None:
        """Kills nothing after a compiler: the launcher has done that, and must itself live on."""
        if self._launched:
            super()._kill_remaining()
