"""sys.stdout and sys.stderr.

Under gVisor, system calls and thread switches are what costs. ipykernel's stream makes a call for
each write and waits for another thread at each flush; this one does neither.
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
"""This many flushes in a row are carried out at once. After that, one in each gap is."""
_DRAIN_PAUSE_S, _DRAIN_PAUSES = 0.0002, 50


class _Descriptor(io.FileIO):
    def write(self, data: Any) -> int:
        Stream.send_held()
        return super().write(data)

    def close(self) -> None:
        """A wrapper that a script puts around `sys.stdout.buffer` closes it when it is dropped."""


class Stream(OutStream):
    """Holds at most one piece, so that a flood waits for the reader instead of filling memory."""

    flush_interval = 0.05
    flush_timeout = 3600
    errors = "replace"
    line_buffering = True
    mode = "w"

    _forked = False
    _sending: ClassVar = threading.RLock()
    _flushing: ClassVar = False
    """Whether whoever holds `_sending` has text in hand, which later text must not overtake."""
    _owing: ClassVar["Stream | None"] = None
    """The one whose flush was put off because it came right after another."""
    _all: ClassVar[list["Stream"]] = []

    _held = False
    _unacknowledged = 0
    _flushes_paid_at = 0.0
    """When the flushes so far would all have been carried out, at one in each gap."""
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
        return _Descriptor(self.fileno(), "wb", closefd=False)

    def detach(self) -> BinaryIO:
        return self.buffer

    def close(self) -> None:
        """It stays open for the cells to come."""
        self.flush()

    def reconfigure(self, **_: object) -> None:
        """Scripts call this to ask for UTF-8 or line buffering, and have both already."""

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
        if Stream._owing is not self:
            Stream.settle()
        for start in range(0, len(string), _PIECE):
            piece = string[start : start + _PIECE]
            super().write(piece)
            self._held = True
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
        elif self._held:
            if Stream._owing is not self:
                Stream.settle()
            Stream._owing = self
            if self._flushes_paid_at - time.monotonic() < _FLUSH_BURST * _FLUSH_GAP_S:
                Stream.settle()

    @classmethod
    def settle(cls) -> None:
        """Carry out the flush that is owed, so that what is sent next comes after its text."""
        owing, Stream._owing = Stream._owing, None
        if owing and not cls._forked:
            owing._flush()

    @classmethod
    def send_held(cls) -> None:
        """Returns once all text is with the relay, flushed or not."""
        if not cls._forked:
            with cls._sending:
                for stream in cls._all:
                    stream.flush()
                cls.settle()

    def _flush(self) -> None:
        # Both the iopub thread's timer and `settle` come here, and their messages must not cross.
        with self._sending:
            if self._held:
                now = time.monotonic()
                paid_at = min(max(self._flushes_paid_at, now), now + _FLUSH_BURST * _FLUSH_GAP_S)
                self._flushes_paid_at = paid_at + _FLUSH_GAP_S
                self._wait_for_relay()
            self._held = False
            flushing, Stream._flushing = Stream._flushing, True
            try:
                super()._flush()
            finally:
                Stream._flushing = flushing

    def _wait_for_relay(self) -> None:
        """Text must not overtake what a child process or a C library has written before it."""
        with contextlib.suppress(OSError):
            for _ in range(_DRAIN_PAUSES):
                if not any(ioctl(self._pipe, FIONREAD, bytes(4))):
                    break
                sleep(_DRAIN_PAUSE_S)

    def _is_master_process(self) -> bool:
        return not self._forked


def keep_in_order(iopub: IOPubThread, send: Callable[[Sequence[Any]], None]) -> None:
    through_parent = iopub.send_multipart

    def send_after_streams(parts: Sequence[Any], **_: object) -> None:
        if Stream._forked:
            through_parent(parts)
            return
        with Stream._sending:
            if not Stream._flushing:
                Stream.settle()
            send(parts)

    iopub.send_multipart = send_after_streams  # type: ignore[method-assign]


os.register_at_fork(after_in_child=lambda: setattr(Stream, "_forked", True))
