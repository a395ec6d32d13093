"""A child of the sandbox's first process: its output pipes, its signals and its end."""

import codecs
import contextlib
import os
import signal
from collections.abc import Iterator, Mapping, Sequence

_PIPE_BYTES = 64 << 10


class Child:
    """Precondition: the caller is process 1 and has no other child that it cares about."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], stdin: int = -1) -> None:
        """Without the descriptor `stdin`, its input is empty."""
        self.wakeup, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
        out, err = os.pipe(), os.pipe()
        # The write ends stay open here, so that a pipe never reads as closed.
        self.pipes = {out[0]: "stdout", err[0]: "stderr"}
        self.pid = self._spawn(argv, env, (stdin, out[1], err[1]))
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {pipe: decoder(errors="replace") for pipe in self.pipes}
        for pipe in self.pipes:
            os.set_blocking(pipe, False)

    def _spawn(self, argv: Sequence[str], env: Mapping[str, str], stdio: Sequence[int]) -> int:
        stdin, stdout, stderr = stdio
        no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
        return os.posix_spawnp(
            argv[0],
            list(argv),
            env,
            file_actions=[
                no_input if stdin < 0 else (os.POSIX_SPAWN_DUP2, stdin, 0),
                (os.POSIX_SPAWN_DUP2, stdout, 1),
                (os.POSIX_SPAWN_DUP2, stderr, 2),
            ],
            setpgroup=0,
            setsigdef=(signal.SIGINT, signal.SIGPIPE),
        )

    def output(self, *, final: bool = False) -> Iterator[tuple[str, str]]:
        """Yield what waits in the pipes. Only `final` gives up on half a character."""
        for pipe, name in self.pipes.items():
            if text := self._decoders[pipe].decode(self.read(pipe), final):
                yield name, text

    def read(self, pipe: int) -> bytes:
        """All that waits in one of the pipes, as it was written."""
        try:
            return os.read(pipe, 16 * _PIPE_BYTES)
        except BlockingIOError:
            return b""

    def interrupt(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGINT)

    def reap(self) -> int | None:
        """Collect ended processes, orphans too. Gives the child's exit code if it has ended."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeup, 4096)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    return os.waitstatus_to_exitcode(ended[1])
        return None
