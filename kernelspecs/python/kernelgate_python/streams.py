"""sys.stdout and sys.stderr."""

import os
from functools import cached_property
from typing import BinaryIO

from ipykernel.iostream import OutStream

_PIECE = 64 << 10


class Stream(OutStream):
    """Holds at most one piece, so that a flood waits for the reader instead of filling memory."""

    flush_interval = 0.05
    flush_timeout = 3600
    errors = "replace"

    _held = 0
    _pid = os.getpid()

    def fileno(self) -> int:
        return 1 if self.name == "stdout" else 2

    @cached_property
    def buffer(self) -> BinaryIO:
        return open(self.fileno(), "wb", buffering=0, closefd=False)

    def reconfigure(self, **_: object) -> None:
        """Scripts call this to ask for UTF-8 or line buffering, and have both already."""

    def write(self, string: str) -> int:
        if not isinstance(string, str):
            raise TypeError(f"write() argument must be str, not {type(string).__name__}")
        if os.getpid() != self._pid:
            # A forked child has no iopub thread, but the relay reads its descriptors.
            self.buffer.write(string.encode(errors="replace"))
            return len(string)
        for start in range(0, len(string), _PIECE):
            piece = string[start : start + _PIECE]
            super().write(piece)
            self._held += len(piece)
            if self._held >= _PIECE:
                self.flush()
        return len(string)

    def flush(self) -> None:
        # Each flush is two thread switches, and ipykernel asks for several with every cell.
        if self._held and os.getpid() == self._pid:
            self._held = 0
            super().flush()
