"""One shell command in a session's sandbox: its descriptors, its processes and its end."""

import contextlib
import fcntl
import itertools
import os
import resource
import signal
import struct
import termios
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kernelgate.guest import process_groups
from kernelgate.guest.connections import Watch
from kernelgate.guest.interrupts import TAG_LIMIT, process_ids
from kernelgate.guest.process import WORK_DIR
from kernelgate.guest.signal_keys import pressed

MAX_INPUT = 1 << 20
"""The most input that waits for a command to read it."""
_NOT_STARTED = 126
_READ_BYTES = 64 << 10
_LAST_READS = 32
_STOP_GRACE_S = 2
_STOP_CHECK_S = 0.05
_MAX_LISTINGS = 16
_DEFAULT_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ)

_tags = itertools.count(1 << 52)
"""As in `interrupts`, and apart from those. All that a command starts inherits its tag."""


class Shell:
    """`bash -c`, in a process group of its own. Nothing here ever waits.

    A terminal's shell leads a session. Any other must not lead its group, since `setsid` would then
    fork and end at once, without its program's output and exit code.
    """

    def __init__(self, watch: Watch, on_output: Callable[[str, bytes], None]) -> None:
        self.pid: int | None = None
        self.exit_code: int | None = None
        """As a shell gives it: 128 and the number of a signal that ended it."""
        self._watch = watch
        self._on_output = on_output
        self._tag = next(_tags)
        self._session = os.getsid(0)
        self._group: int | None = None
        self._outputs: dict[int, str] = {}
        self._input: int | None = None
        self._terminal: int | None = None
        """The command's end of a pty. It stays open here, so that ours never reads as closed."""
        self._unwritten = bytearray()
        self._closing = False
        self._held = False
        self._kill_at: float | None = None

    @property
    def over(self) -> bool:
        """What it started with `&` may live on, unless it was stopped."""
        return self.exit_code is not None and self._kill_at is None

    @property
    def active(self) -> bool:
        return not self.over or bool(self._outputs)

    @property
    def wake_at(self) -> float | None:
        """When it needs a `tick`."""
        return self._kill_at and time.monotonic() + _STOP_CHECK_S

    def start(self, order: Mapping[str, Any], env: Mapping[str, str]) -> None:
        """A command that cannot start ends at once, and says why on its standard error."""
        directory = os.path.normpath(os.path.join(WORK_DIR, order.get("cwd") or ""))
        theirs: list[int] = []
        try:
            os.chdir(directory)
            argv = ["/bin/bash", "-c", order["command"]]
            env = {**env, "PWD": directory}
            if size := order.get("terminal"):
                argv = ["/usr/bin/setsid", "--ctty", *argv]
                self._spawn(argv, env, [self._open_terminal(size)] * 3)
                self._session = self._group = self.pid or 0
            else:
                self._open_pipes(theirs, bool(order.get("stdin") or order.get("keep_stdin")))
                with process_groups.new() as self._group:
                    self._spawn(argv, env, theirs, setpgroup=self._group)
        except OSError as error:
            self.close()
            self.exit_code = _NOT_STARTED
            about = f"{error.filename}: " if error.filename else ""
            said = f"The command could not start: {about}{error.strerror}\n"
            self._on_output("stderr", said.encode(errors="replace"))
        finally:
            for descriptor in theirs:
                os.close(descriptor)
            with contextlib.suppress(OSError):
                os.chdir(WORK_DIR)
        stays_open = order.get("keep_stdin") or order.get("terminal")
        self._unwritten += (order.get("stdin") or "").encode()
        self._closing = not stays_open
        self._flush()

    def write(self, data: bytes, *, close: bool) -> str | None:
        """Gives `closed` or `full` if it takes none of it."""
        if data and (self._input is None or self._closing):
            return "closed"
        if data and self._terminal is not None and (keys := pressed(self._terminal, data)):
            self._unwritten.clear()
            data = keys
        if len(self._unwritten) + len(data) > MAX_INPUT and self._unwritten:
            return "full"
        self._unwritten += data
        if close and self._terminal is not None:
            self._unwritten += b"\x04"
        else:
            self._closing |= close
        self._flush()
        return None

    def resize(self, size: Mapping[str, int]) -> None:
        if self._terminal is None or self._input is None:
            return
        _set_size(self._input, size)
        # gVisor does not tell the programs.
        self.signal_session(signal.SIGWINCH)

    def hold(self, held: bool) -> None:
        """While its output is not read, the command waits."""
        if held != self._held:
            self._held = held
            self._rewatch()

    def signal(self, number: int) -> None:
        """To all that it has started. Parents come first, or one could go on after its child."""
        seen: set[int] = set()
        for _ in range(_MAX_LISTINGS if number == signal.SIGKILL else 1):
            if not (new := [pid for pid in self._processes() if pid not in seen]):
                break
            seen.update(new)
            for pid in new:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)

    def signal_session(self, number: int) -> None:
        """As a terminal does, which spares a process that has a session of its own."""
        for pid in self._processes():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == self._session:
                    os.kill(pid, number)

    def stop(self, number: int) -> None:
        """Send that signal, and kill what is left after a moment, or at the second call."""
        if self._kill_at is not None:
            self._kill_at = time.monotonic()
            return
        self._kill_at = time.monotonic() + _STOP_GRACE_S
        self.signal(number)
        if self._terminal is not None:
            # An interactive shell ignores the others.
            self.signal(signal.SIGHUP)

    def tick(self) -> None:
        if self._kill_at is None:
            return
        if time.monotonic() >= self._kill_at:
            self.signal(signal.SIGKILL)
        if self.exit_code is not None and not self._processes():
            self._kill_at = None
            self._drain()

    def on_exit(self, code: int) -> None:
        self.exit_code = code if code >= 0 else 128 - code
        self.hold(False)
        self._drain()
        if self._terminal is not None:
            self.close()
        else:
            self._close_input()

    def handle_ready(self, ready: Collection[int]) -> None:
        if self._unwritten and self._input in ready:
            self._flush()
        for descriptor in [each for each in self._outputs if each in ready and not self._held]:
            self._read(descriptor)

    def close(self) -> None:
        for descriptor in {*self._outputs, self._input, self._terminal}:
            if descriptor is not None:
                self._release(descriptor)
        self._outputs, self._input, self._terminal = {}, None, None

    def _open_terminal(self, size: Mapping[str, int]) -> int:
        self._input, self._terminal = os.openpty()
        self._outputs[self._input] = "stdout"
        os.set_blocking(self._input, False)
        _set_size(self._input, size)
        return self._terminal

    def _open_pipes(self, theirs: list[int], has_input: bool) -> None:
        if has_input:
            read_end, self._input = os.pipe()
            theirs.append(read_end)
            os.set_blocking(self._input, False)
        else:
            theirs.append(os.open(os.devnull, os.O_RDONLY))
        for name in ("stdout", "stderr"):
            read_end, write_end = os.pipe()
            theirs.append(write_end)
            self._outputs[read_end] = name
            os.set_blocking(read_end, False)

    def _spawn(
        self, argv: list[str], env: Mapping[str, str], stdio: list[int], **options: Any
    ) -> None:
        actions = [(os.POSIX_SPAWN_DUP2, source, number) for number, source in enumerate(stdio)]
        usual = resource.getrlimit(TAG_LIMIT)
        resource.setrlimit(TAG_LIMIT, (self._tag, usual[1]))
        try:
            self.pid = os.posix_spawn(
                argv[0], argv, env, file_actions=actions, setsigdef=_DEFAULT_SIGNALS, **options
            )
        finally:
            resource.setrlimit(TAG_LIMIT, usual)

    def _processes(self) -> list[int]:
        """The tag finds those that left its group, and the group those that lost the tag."""
        found, group_of = [], os.getsid if self._session == self._group else os.getpgid
        for pid in sorted(process_ids()):
            with contextlib.suppress(OSError):
                tagged = resource.prlimit(pid, TAG_LIMIT)[0] == self._tag
                if tagged or (self.exit_code is None and group_of(pid) == self._group):
                    found.append(pid)
        return found

    def _drain(self) -> None:
        """Read what it wrote before it ended. A child that goes on writing cannot prolong this."""
        for descriptor in list(self._outputs):
            for _ in range(_LAST_READS):
                if not self._read(descriptor):
                    break

    def _read(self, descriptor: int) -> bool:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if data:
            self._on_output(self._outputs[descriptor], data)
        elif self._terminal is None:
            del self._outputs[descriptor]
            self._release(descriptor)
        return bool(data)

    def _flush(self) -> None:
        if self._input is not None and self._unwritten:
            try:
                del self._unwritten[: os.write(self._input, self._unwritten[:_READ_BYTES])]
            except BlockingIOError:
                pass
            except OSError:
                self._unwritten.clear()
                self._closing = self._terminal is None
        if self._closing and not self._unwritten:
            self._close_input()
        self._rewatch()

    def _close_input(self) -> None:
        self._unwritten.clear()
        if self._input is not None:
            self._release(self._input)
            self._input = None

    def _rewatch(self) -> None:
        for descriptor in {*self._outputs, self._input}:
            if descriptor is not None:
                readable = descriptor in self._outputs and not self._held
                writable = descriptor == self._input and bool(self._unwritten)
                self._watch(descriptor, readable, writable)

    def _release(self, descriptor: int) -> None:
        self._watch(descriptor, False, False)
        os.close(descriptor)


def _set_size(terminal: int, size: Mapping[str, int]) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", size["rows"], size["cols"], 0, 0))
