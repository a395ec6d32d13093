"""The Bash process, and the pipes to it. `prelude.bash` is the other end."""

import codecs
import contextlib
import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from typing import NamedTuple

from kernelgate_bash import processes

_PRELUDE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "prelude.bash")
_CELLS = "/dev/shm/.cells"
_ENTER = "{ __kg_enter && :; } 2>/dev/null; "
_READ_BYTES = 1 << 20
"""No pipe holds more than this, so one read empties it."""
_KEPT_STDERR = 4000
_SIGNAL_EVERY_MS = 50
_SUBSTITUTION_WAIT_S = 1
_RESTARTED = (
    "[Bash exited, and a new shell has its variables, functions and directory. Its jobs still run,"
    " but `jobs` and `wait` no longer know them: {}]\n"
)


class CellResult(NamedTuple):
    """How a cell ended."""

    report: list[str]
    """The fields that `__kg_outcome` prints."""
    stderr: str
    """The last part of what the cell wrote to stderr."""
    interrupted: bool


class Shell:
    """Drives one Bash process through its stdin, and reads its output and reports from pipes.

    A *report* is what the prelude prints for the kernel. It ends with a random mark. If Bash exits
    in a cell but reports its state first, a new Bash takes over with that state.
    """

    def __init__(self, on_output: Callable[[str, str], None]) -> None:
        self._on_output = on_output
        self._home = os.getcwd()
        self._mark = os.urandom(16).hex()
        self._script = os.memfd_create("script")
        """An in-memory file for the code to source, since the session's disk may be full."""
        self._reports, reports = os.pipe()
        out, err = os.pipe(), os.pipe()
        self._paths = {
            "reports": _path(reports),
            "stdout": _path(out[1]),
            "stderr": _path(err[1]),
        }
        self._streams = {out[0]: "stdout", err[0]: "stderr"}
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {pipe: decoder(errors="replace") for pipe in self._streams}
        self._wakeup, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for pipe in (self._reports, *self._streams):
            os.set_blocking(pipe, False)
        self._unread = bytearray()
        self._stderr = ""
        self._interrupted = False
        self._start()

    def _start(self) -> None:
        nowhere = subprocess.DEVNULL
        # Bash gets a process group of its own, so that `kill 0` spares the kernel.
        self._process = subprocess.Popen(
            ["bash"], 0, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, process_group=0
        )
        values = {**self._paths, "mark": self._mark, "cells": _CELLS, "home": self._home}
        settings = " ".join(f"__kg_{name}={shlex.quote(text)}" for name, text in values.items())
        self._send(f"{settings}; . {shlex.quote(_PRELUDE)}")

    def interrupt(self) -> None:
        """Asks for the running cell to be stopped. Any thread may call it."""
        self._interrupted = True
        with contextlib.suppress(BlockingIOError):
            os.write(self._wake, b".")

    def idle_until(self, descriptor: int) -> None:
        """Passes on what background jobs print, until the descriptor can be read."""
        while descriptor not in self._poll(None, descriptor):
            self._exit_if_dead()
        self._interrupted = False

    def ask(self, commands: str) -> str:
        """Runs commands of the kernel's own, and returns what they print."""
        self._load(commands)
        self._send(f'\\builtin . {_path(self._script)} >>"$__kg_reports"', "__kg_end_report")
        while (report := self._take_report()) is None:
            self._exit_if_dead()
            self._poll(None, self._reports)
        return report.decode(errors="replace")

    def run(self, name: str, code: str, *, watch_exec: bool) -> CellResult:
        """Runs a cell as the script `name`. `watch_exec` stops `exec` from replacing the shell."""
        self._load(_ENTER + code.removesuffix("\n") + "\n")
        os.makedirs(_CELLS, exist_ok=True)
        link = f"{_CELLS}/{name}"
        os.symlink(_path(self._script), link)
        self._stderr = ""
        processes.pass_tag_to(self._process.pid)
        stdio = '</dev/null >>"$__kg_stdout" 2>>"$__kg_stderr"'
        begin = f"__kg_begin {name}" + "; __kg_watch_exec" * watch_exec
        finish = (f"__kg_end {stdio}", '__kg_outcome >>"$__kg_reports"', "__kg_end_report")
        self._send(begin, f"\\builtin . {name} {stdio}; __kg_pause $?", *finish)
        report, interrupted = self._await_cell(finish)
        with contextlib.suppress(OSError):
            os.unlink(link)
        if ">(" in code:
            self._await_substitutions()
        for pipe in self._streams:
            self._forward(pipe, final=True)
        return CellResult(
            report.decode(errors="replace").split("\0")[:-1], self._stderr, interrupted
        )

    def _await_cell(self, finish: tuple[str, ...]) -> tuple[bytes, bool]:
        """Forwards output to the cell's end. Returns its report, and whether it was interrupted."""
        stop, state = None, None
        while True:
            dead = self._process.poll() is not None
            while (report := self._take_report()) is not None:
                if not report.startswith(b"state\0"):
                    if stop:
                        stop.finish()
                    return report, stop is not None
                state = report
            if dead and state:
                self._replace(state)
                self._send(*finish)
                stop = state = None
            elif dead:
                self._exit_if_dead()
            if self._interrupted:
                stop = stop or processes.Interruption(self._process.pid)
                stop.send_due_signals()
            self._poll(_SIGNAL_EVERY_MS if stop else None, self._reports)

    def _replace(self, state: bytes) -> None:
        """Starts a new Bash with the state that the last one reported as it exited."""
        _, commands, jobs = state.split(b"\0")
        self._start()
        processes.pass_tag_to(self._process.pid)
        self._load(commands)
        self._send(f". {_path(self._script)}")
        if jobs:
            self._on_output("stderr", _RESTARTED.format(" ".join(jobs.decode().split())))

    def _await_substitutions(self) -> None:
        """Waits briefly for process substitutions, as in `exec > >(tee log)`, to pass output on."""
        deadline = time.monotonic() + _SUBSTITUTION_WAIT_S
        while processes.started_by_cell(self._process.pid) and time.monotonic() < deadline:
            self._poll(10)

    def _exit_if_dead(self) -> None:
        """Ends the kernel if Bash has died, since its state is lost. The server reports a crash."""
        if (code := self._process.poll()) is not None:
            for pipe in self._streams:
                self._forward(pipe, final=True)
            os._exit(code if code >= 0 else 128 - code)

    def _load(self, code: str | bytes) -> None:
        data = code.encode(errors="replace") if isinstance(code, str) else code
        os.ftruncate(self._script, 0)
        os.pwrite(self._script, data, 0)

    def _send(self, *lines: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write("".join(f"{line}\n" for line in lines).encode())

    def _take_report(self) -> bytes | None:
        while data := _read(self._reports):
            self._unread += data
        end = self._unread.find(f"{self._mark}\0".encode())
        if end < 0:
            return None
        report = bytes(self._unread[:end])
        del self._unread[: end + len(self._mark) + 1]
        return report

    def _poll(self, timeout_ms: int | None, *others: int) -> set[int]:
        poller = select.poll()
        for descriptor in (self._wakeup, *self._streams, *others):
            poller.register(descriptor, select.POLLIN)
        ready = {descriptor for descriptor, _ in poller.poll(timeout_ms)}
        if self._wakeup in ready:
            _read(self._wakeup)
        for pipe in self._streams:
            if pipe in ready:
                self._forward(pipe)
        return ready

    def _forward(self, pipe: int, *, final: bool = False) -> None:
        name = self._streams[pipe]
        text = self._decoders[pipe].decode(_read(pipe), final)
        if name == "stderr":
            # Bash quotes the line of a syntax error.
            text = text.replace(_ENTER, "")
            self._stderr = (self._stderr + text)[-_KEPT_STDERR:]
        if text:
            self._on_output(name, text)


def _path(descriptor: int) -> str:
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def _read(pipe: int) -> bytes:
    try:
        return os.read(pipe, _READ_BYTES)
    except BlockingIOError:
        return b""
