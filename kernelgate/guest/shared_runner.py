"""The runner of a shared sandbox. It stays outside the runs' namespaces, and starts nothing itself.

It takes one more request, `renew`, which ends a run and readies the next. The reply is the number
of processes and threads that the run made.
"""

import errno
import os
import signal
import time
from collections.abc import Sequence
from typing import Any

from kernelgate.guest import channel
from kernelgate.guest.channel import Channel
from kernelgate.guest.frames import Frame
from kernelgate.guest.process import Pipes
from kernelgate.guest.runner import Runner, signal_all
from kernelgate.guest.stdio import HostConnection

_KILL_ATTEMPTS = 250


class _Command(Pipes):
    """A compiler, whose end the launcher tells, or the program, whose end the supervisor does."""

    def __init__(self, reporter: Channel) -> None:
        super().__init__()
        self.wakeup = reporter.fileno()
        self._reporter = reporter

    def reap(self) -> int:
        try:
            return channel.receive(self._reporter)[0]
        except EOFError:
            return -signal.SIGKILL


class SharedRunner(Runner):
    _launcher: Channel
    _disks: Sequence[int]

    def __init__(self, supervisor: Channel) -> None:
        super().__init__(HostConnection())
        self._supervisor = supervisor
        self._pid = 0
        self._launched = False
        self._begin()

    def _answer(self, request: Frame) -> bytes:
        if request.kind != "renew":
            return super()._answer(request)
        before = self._pid
        self._end()
        self._begin()
        # Ids are handed out in order, and the new namespace's first process took one.
        return b"%d" % (self._pid - before - 1)

    def _begin(self) -> None:
        self._launcher, theirs = channel.pair()
        channel.send(self._supervisor, 0, [theirs.fileno()])
        theirs.close()
        self._pid, _ = channel.receive(self._supervisor)
        _, (work, temporary, build) = channel.receive(self._launcher)
        self._disks, self._folders = (work, temporary), (work, build)
        self._launched = False
        self._most_disk = self._recent_disk = 0

    def _end(self) -> None:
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

    def _spawn(self, order: dict[str, Any], stdin: int) -> Pipes:
        command = _Command(self._supervisor if order["last"] else self._launcher)
        channel.send_order(self._launcher, order, [stdin, *command.write_ends])
        try:
            number, _ = channel.receive(self._launcher)
        except EOFError:
            number = 0
        if number:
            raise OSError(number, os.strerror(number))
        self._launched = order["last"]
        return command

    def _kill_remaining(self) -> None:
        """After a compiler, the launcher has done it, and must live on."""
        if self._launched:
            super()._kill_remaining()
