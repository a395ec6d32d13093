"""Answers the requests with which the host gives a machine a new disk.

The host asks for `holders` at any time, to learn whether it is worth building a layer. It then
sends `stand_still`, scans once more, names a `plan`, writes what is in no layer, and sends `go_on`.
"""

import contextlib
import os

from kernelgate.guest.filesystem import Filesystem
from kernelgate.guest.frames import Frame
from kernelgate.guest.machine import holders
from kernelgate.guest.machine.handle import Machine
from kernelgate.guest.machine.holders import Holders
from kernelgate.guest.machine.standstill import Standstill
from kernelgate.guest.workdir import Workdir

REQUESTS = ("holders", "stand_still", "plan", "go_on")


class Remounter:
    """Replaces the disk only while nothing could notice, and nothing unstored would be lost."""

    def __init__(self, machine: Machine, workdir: Workdir, filesystem: Filesystem) -> None:
        self.standstill = Standstill()
        self._machine = machine
        self._workdir = workdir
        self._filesystem = filesystem

    def answer(self, request: Frame) -> object:
        if request.kind == "holders":
            return self._holders()
        if request.kind == "stand_still":
            if not self.standstill.begin():
                return Holders("a process does not stop")
            found = self._holders()
            return found._replace(obstacle=found.obstacle or self._extended_attributes())
        if request.kind == "plan":
            self._workdir.forget_all()
            self._machine.apply(request.fields["number"], carry=request.fields["carry"])
        else:
            self.standstill.end()
        return None

    def _holders(self) -> Holders:
        if self._filesystem.is_watching:
            return Holders("a client is watching files")
        return holders.find(self._workdir.known_paths)

    def _extended_attributes(self) -> str | None:
        with self._machine.entered():
            for path in self._workdir.known_paths:
                with contextlib.suppress(OSError):
                    if os.listxattr(self._machine.scanned(path), follow_symlinks=False):
                        return f"{path!r} has extended attributes, which are not stored"
        return None
