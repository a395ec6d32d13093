"""The kernel's `sys.stdout` and `sys.stderr`.

Under gVisor, system calls and thread switches are what takes time. ipykernel's stream makes a
system call for each write, and waits for another thread at each flush. This one does neither.
"""

import contextlib
import io
import os
import threading
import time
from collections.abc import Callable, Sequence
from fcntl import ioctl
from functools import cached_property
from termios import FIONREAD
from time import sleep
from typing import Any, BinaryIO, ClassVar

from ipykernel.iostream import IOPubThread, OutStream

_PIECE = 256 << 10
_FLUSH_GAP_S = 0.02
_FLUSH_BURST = 20
"""This many flushes in a row take effect at once. After that, one in each `_FLUSH_GAP_S` does."""
_DRAIN_PAUSE_S, _DRAIN_PAUSES = 0.0002, 50


class _BinaryStream(io.FileIO):
    """`sys.stdout.buffer`: it writes to the descriptor, after the text that is still buffered."""

    def write(self, data: Any) -> int:
        Stream.send_buffered()
        return super().write(data)

    def close(self) -> None:
        """Stays open, since a script's wrapper around it would close it when that is dropped."""


class Stream(OutStream):
    """A text stream that sends iopub messages, and keeps all output in the order it was written.

    It buffers at most one piece, so a flood waits for the reader instead of filling memory. Flushes
    are rate-limited. One that is deferred is carried out before any other output or message.
    """

    flush_interval = 0.05
    flush_timeout = 3600
    errors = "replace"
    line_buffering = True
    mode = "w"

    _forked = False
    _sending: ClassVar = threading.RLock()
    _flushing: ClassVar = False
    """Whether the holder of `_sending` is in a flush, whose text later text must not overtake."""
    _deferred: ClassVar["Stream | None"] = None
    """The stream whose flush has been deferred, if any."""
    _all: ClassVar[list["Stream"]] = []

    _has_text = False
    _unacknowledged = 0
    _flushes_done_at = 0.0
    """The time by which the flushes so far would have been carried out at the limited rate."""
    _line = ""
    """In a forked child, the start of a line that is not written yet."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._all.append(self)
        self._pipe = os.dup(self.fileno())
        os.register_at_fork(after_in_child=lambda: setattr(self, "_line", ""))

    def fileno(self) -> int:
        return 1 if self.name == "stdout" else 2

    @cached_property
    def buffer(self) -> BinaryIO:
        return _BinaryStream(self.fileno(), "wb", closefd=False)

    def detach(self) -> BinaryIO:
        return self.buffer

    def close(self) -> None:
        """Only flushes, since later cells need the stream."""
        self.flush()

    def reconfigure(self, **_: object) -> None:
        """Does nothing. Scripts call it to ask for UTF-8 or line buffering, and have both."""

    def write(self, string: str) -> int:
        if not isinstance(string, str):
            raise TypeError(f"write() argument must be str, not {type(string).__name__}")
        if self._forked:
            # A forked child has no iopub thread, but the relay reads its descriptors.
            # Whole lines are written, since those of several workers would otherwise be mixed.
            self._line += string
            if "\n" in string or len(self._line) > _PIECE:
                self.flush()
            return len(string)
        if Stream._deferred is not self:
            Stream.flush_deferred()
        for start in range(0, len(string), _PIECE):
            piece = string[start : start + _PIECE]
            super().write(piece)
            self._has_text = True
            self._unacknowledged += len(piece)
            if self._unacknowledged >= _PIECE:
                self._unacknowledged = 0
                super().flush()
        return len(string)

    def flush(self) -> None:
        if self._forked:
            line, self._line = self._line, ""
            if line:
                self.buffer.write(line.encode(errors="replace"))
        elif self._has_text:
            if Stream._deferred is not self:
                Stream.flush_deferred()
            Stream._deferred = self
            if self._flushes_done_at - time.monotonic() < _FLUSH_BURST * _FLUSH_GAP_S:
                Stream.flush_deferred()

    @classmethod
    def flush_deferred(cls) -> None:
        """Carries out the deferred flush, so that what is sent next comes after its text."""
        deferred, Stream._deferred = Stream._deferred, None
        if deferred and not cls._forked:
            deferred._flush()

    @classmethod
    def send_buffered(cls) -> None:
        """Sends all buffered text of both streams to the relay, whether it was flushed or not."""
        if not cls._forked:
            with cls._sending:
                for stream in cls._all:
                    stream.flush()
                cls.flush_deferred()

    def _flush(self) -> None:
        # The iopub thread's timer comes here too, and the two threads' messages must not cross.
        with self._sending:
            if self._has_text:
                now = time.monotonic()
                done_at = min(max(self._flushes_done_at, now), now + _FLUSH_BURST * _FLUSH_GAP_S)
                self._flushes_done_at = done_at + _FLUSH_GAP_S
                self._wait_for_relay()
            self._has_text = False
            flushing, Stream._flushing = Stream._flushing, True
            try:
                super()._flush()
            finally:
                Stream._flushing = flushing

    def _wait_for_relay(self) -> None:
        """Waits briefly until the relay has read what a child or a C library wrote before."""
        with contextlib.suppress(OSError):
            for _ in range(_DRAIN_PAUSES):
                if not any(ioctl(self._pipe, FIONREAD, bytes(4))):
                    break
                sleep(_DRAIN_PAUSE_S)

    def _is_master_process(self) -> bool:
        return not self._forked


def keep_in_order(iopub: IOPubThread, send: Callable[[Sequence[Any]], None]) -> None:
    """Makes iopub use `send`, and carry out a deferred flush before each other message."""
    through_parent = iopub.send_multipart

    def send_after_streams(parts: Sequence[Any], **_: object) -> None:
        if Stream._forked:
            through_parent(parts)
            return
        with Stream._sending:
            if not Stream._flushing:
                Stream.flush_deferred()
            send(parts)

    iopub.send_multipart = send_after_streams  # type: ignore[method-assign]


os.register_at_fork(after_in_child=lambda: setattr(Stream, "_forked", True))
