"""Starts the child of a sandbox's first process (a kernel, a compiler or a run's program)."""

import codecs
import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelgate.guest.spawning import spawn

_PIPE_BYTES = 64 << 10


class ChildPipes:
    """The pipes for a child's stdout and stderr. A subclass says how its exit is noticed."""

    wakeup: int
    """A descriptor that becomes readable when the child may have exited."""

    def __init__(self) -> None:
        out, err = os.pipe(), os.pipe()
        self.pipes = {out[0]: "stdout", err[0]: "stderr"}
        self.write_ends = (out[1], err[1])
        """These stay open in the parent too, so that a pipe never reads as closed."""
        for pipe in self.pipes:
            os.set_blocking(pipe, False)

    def read(self, pipe: int) -> bytes:
        """Returns the bytes that are waiting in one of the pipes, without blocking."""
        try:
            return os.read(pipe, 16 * _PIPE_BYTES)
        except BlockingIOError:
            return b""

    def reap(self) -> int | None:
        """Returns the child's exit code, or None if it is still running."""
        raise NotImplementedError

    def close(self) -> None:
        for descriptor in (*self.pipes, *self.write_ends):
            os.close(descriptor)


class Child(ChildPipes):
    """A child that this process spawns and reaps. Precondition: this is process 1."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], stdin: int = -1) -> None:
        """`stdin` is a descriptor. Without one, the child's input is empty."""
        self.wakeup, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        super().__init__()
        self.pid = spawn(argv, env, (stdin, *self.write_ends))
        self.on_other_exit: Callable[[int, int], None] = lambda pid, code: None
        """Is called with the pid and exit code of every other process that is reaped."""
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {pipe: decoder(errors="replace") for pipe in self.pipes}

    def output(self, *, final: bool = False) -> Iterator[tuple[str, str]]:
        """Yields each stream's name and waiting text. `final` also flushes half a character."""
        for pipe, name in self.pipes.items():
            if text := self._decoders[pipe].decode(self.read(pipe), final):
                yield name, text

    def reap(self) -> int | None:
        """Reaps every process that has exited, orphans too. Returns the child's code, or None."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeup, 4096)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                if ended[0] == self.pid:
                    return code
                self.on_other_exit(ended[0], code)
        return None
