"""The run agent: process 1 of a run's sandbox. It starts the compilers and then the program.

The host sends `signal` frames, which get no answer, and requests, which carry an `id` and get one
`reply`. After each `start` the agent sends `output` frames and then one `exited`.
"""

import contextlib
import errno
import fcntl
import json
import marshal
import os
import select
import signal
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from kernelgate.guest import held, run_files, spawning
from kernelgate.guest.frames import CHUNK, Frame
from kernelgate.guest.process import Child, ChildPipes
from kernelgate.guest.stdio import HostConnection

_GATHER_S = 0.004
"""The pause between reads of the output, so that a frame can carry many short lines."""
_RELEASE_S = 1
"""How long a deleted file still counts as used disk."""


class RunAgent:
    """Runs one child at a time and carries its stdio. It knows no language and no deadline."""

    _disks: Sequence[str | int] = spawning.DISKS
    _folders: Sequence[int]
    """Descriptors of the working directory and the build directory."""

    def __init__(self, host: HostConnection, folders: Sequence[int] = ()) -> None:
        self._folders = folders
        self._host = host
        self._child: ChildPipes | None = None
        self._held: tuple[ChildPipes, int] | None = None
        self._stdin: int | None = None
        self._unwritten = memoryview(b"")
        self._stdin_request_id: int | None = None
        """The id of the `stdin` request that has not been answered yet."""
        self._next_read_at = 0.0
        self._peak_disk = self._recent_disk = 0
        self._recent_until = 0.0

    def run(self) -> NoReturn:
        while True:
            child, pause_s = self._child, self._next_read_at - time.monotonic()
            sources = [self._host.fileno]
            if child:
                sources += [child.wakeup, *(child.pipes if pause_s <= 0 else ())]
            sinks = [self._stdin] if self._unwritten and self._stdin is not None else []
            ready, writable, _ = select.select(sources, sinks, [], pause_s if pause_s > 0 else None)
            if writable:
                self._write_stdin()
            if child and not child.pipes.keys().isdisjoint(ready):
                self._forward(child)
            if child and child.wakeup in ready and (code := child.reap()) is not None:
                self._finish(child, code)
            if self._host.fileno in ready:
                for frame in self._host.receive():
                    self._handle_frame(frame)

    def _handle_frame(self, frame: Frame) -> None:
        fields = frame.fields
        if frame.kind == "signal":
            signal_all(fields["number"])
        elif frame.kind == "stdin":
            self._unwritten, self._stdin_request_id = memoryview(frame.parts[0]), fields["id"]
            self._write_stdin()
        else:
            try:
                self._host.send("reply", [self._answer(frame)], id=fields["id"])
            except OSError as error:
                self._host.send("reply", id=fields["id"], errno=error.errno or 0)

    def _answer(self, request: Frame) -> bytes:
        if request.kind == "disk":
            return b"%d" % self._measure_disk()
        if request.kind == "list":
            return json.dumps(run_files.list_files(self._folders)).encode()
        if request.kind == "read":
            return run_files.read(self._folders, *json.loads(request.parts[0]))
        if request.kind == "write":
            for entry, data in zip(json.loads(request.parts[0]), request.parts[1:], strict=True):
                run_files.append(self._folders, data, *entry)
        elif request.kind == "hold":
            self._hold(json.loads(request.parts[0]))
        elif request.kind == "start":
            self._start(json.loads(request.parts[0]), *request.parts[1:])
        return b""

    def _spawn(self, options: dict[str, Any], stdin: int) -> ChildPipes:
        spawning.limit_processes(options["processes"], final=options["last"])
        spawning.limit_stack(options["stack_mb"])
        return Child(options["argv"], {**os.environ, **options["env"]}, stdin)

    def _kill_remaining(self) -> None:
        """Kills the processes that the child left running."""
        signal_all(signal.SIGKILL)

    def _start(self, options: dict[str, Any], whole_input: bytes | None = None) -> None:
        """Starts a child, or releases the held one. Without `whole_input`, `stdin` frames
        follow.
        """
        if self._held:
            (self._child, self._stdin), self._held = self._held, None
            spawning.limit_processes(options["processes"], final=True)
            body = marshal.dumps(options)
            os.write(self._stdin, len(body).to_bytes(held.LENGTH_BYTES) + body)
        else:
            child_end, self._stdin = os.pipe()
            self._child = _with_large_pipes(self._spawn(options, child_end))
            os.close(child_end)
        if whole_input is None:
            os.set_blocking(self._stdin, False)
        else:
            self._write_whole(whole_input)

    def _write_whole(self, data: bytes) -> None:
        assert self._stdin is not None
        # The program may have ended already.
        with contextlib.suppress(BrokenPipeError):
            if data:
                os.write(self._stdin, data)
        self._close_stdin()

    def _hold(self, options: dict[str, Any]) -> None:
        """Starts an interpreter that waits, as `held.py` describes, for the next `start`."""
        child_end, stdin = os.pipe()
        spawning.limit_stack(options["stack_mb"])
        child = Child(options["argv"], {**os.environ, **options["env"], held.HOLD: "1"}, child_end)
        os.close(child_end)
        select.select([child.wakeup, *child.pipes], [], [])
        if b"".join(map(child.read, child.pipes)) != held.READY:
            raise OSError(errno.EPROTO, "it did not wait")
        self._held = _with_large_pipes(child), stdin

    def _write_stdin(self) -> None:
        """Writes pending input, and replies once the pipe has all of it. The host then
        sends more.
        """
        if self._stdin is None or not self._unwritten:
            self._close_stdin()
            return
        try:
            self._unwritten = self._unwritten[os.write(self._stdin, self._unwritten) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._close_stdin()
        if not self._unwritten:
            self._acknowledge()

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
        self._stdin, self._unwritten = None, memoryview(b"")
        self._acknowledge()

    def _acknowledge(self) -> None:
        """Answers the pending `stdin` request, with whether the child takes more input."""
        if self._stdin_request_id is not None:
            more = json.dumps(self._stdin is not None).encode()
            self._host.send("reply", [more], id=self._stdin_request_id)
        self._stdin_request_id = None

    def _forward(self, child: ChildPipes) -> None:
        for pipe, name in child.pipes.items():
            if data := child.read(pipe):
                self._host.send("output", [data], name=name)
        self._next_read_at = time.monotonic() + _GATHER_S

    def _finish(self, child: ChildPipes, code: int) -> None:
        self._kill_remaining()
        self._forward(child)
        self._close_stdin()
        self._measure_disk()
        self._host.send("exited", code=code, disk=self._peak_disk)
        child.close()
        self._child, self._next_read_at = None, 0

    def _measure_disk(self) -> int:
        """Returns the bytes that the disks hold, and updates the peak.

        A deleted file counts a little longer, since gVisor is slow to give up its memory.
        """
        disks, now = map(os.statvfs, self._disks), time.monotonic()
        used = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in disks)
        self._peak_disk = max(self._peak_disk, used)
        if used >= self._recent_disk or now > self._recent_until:
            self._recent_disk, self._recent_until = used, now + _RELEASE_S
        return self._recent_disk


def _with_large_pipes(child: ChildPipes) -> ChildPipes:
    for pipe in child.pipes:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, CHUNK)
    return child


def signal_all(number: int) -> bool:
    """Signals every other process, and returns whether there was any."""
    try:
        os.kill(-1, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def main() -> None:
    spawning.prepare_directories()
    # Linux shields process 1 from signals that it has no handler for, and gVisor does not.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    folders = [os.open(path, os.O_DIRECTORY) for path in (spawning.WORK_DIR, spawning.BUILD_DIR)]
    RunAgent(HostConnection(), folders).run()
