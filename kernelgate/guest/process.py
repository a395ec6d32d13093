"""A sandbox's commands: their start, their output pipes, their signals and their end."""

import codecs
import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelgate.guest.spawning import WORK_DIR, spawn

__all__ = ["WORK_DIR", "Child", "Pipes", "spawn"]

_PIPE_BYTES = 64 << 10


class Pipes:
    """A command's standard output and error."""

    wakeup: int
    """Can be read when the command may have ended."""

    def __init__(self) -> None:
        out, err = os.pipe(), os.pipe()
        self.pipes = {out[0]: "stdout", err[0]: "stderr"}
        self.write_ends = (out[1], err[1])
        """They stay open here, so that a pipe never reads as closed."""
        for pipe in self.pipes:
            os.set_blocking(pipe, False)

    def read(self, pipe: int) -> bytes:
        """All that waits in one of the pipes, as it was written."""
        try:
            return os.read(pipe, 16 * _PIPE_BYTES)
        except BlockingIOError:
            return b""

    def reap(self) -> int | None:
        """Gives the command's exit code if it has ended."""
        raise NotImplementedError

    def close(self) -> None:
        for descriptor in (*self.pipes, *self.write_ends):
            os.close(descriptor)


class Child(Pipes):
    """Precondition: the caller is process 1."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], stdin: int = -1) -> None:
        """Without the descriptor `stdin`, its input is empty."""
        self.wakeup, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        super().__init__()
        self.pid = spawn(argv, env, (stdin, *self.write_ends))
        self.on_other_exit: Callable[[int, int], None] = lambda pid, code: None
        """Hears of every other process that is collected."""
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {pipe: decoder(errors="replace") for pipe in self.pipes}

    def output(self, *, final: bool = False) -> Iterator[tuple[str, str]]:
        """Yield what waits in the pipes. Only `final` gives up on half a character."""
        for pipe, name in self.pipes.items():
            if text := self._decoders[pipe].decode(self.read(pipe), final):
                yield name, text

    def reap(self) -> int | None:
        """Collect ended processes, orphans too."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeup, 4096)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                if ended[0] == self.pid:
                    return code
                self.on_other_exit(ended[0], code)
        return None
