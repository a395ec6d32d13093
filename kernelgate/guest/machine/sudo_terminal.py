"""A terminal of its own for an interactive shell that `sudo` starts.

Job control needs a controlling terminal, and the caller's belongs to another Unix session.
"""

import contextlib
import os
import select
import termios
import tty

from kernelgate.guest.signal_keys import translate_signal_keys

_READ_BYTES = 4096


class InnerTerminal:
    """A new pty that is set up like the caller's, and copies input and output between the two."""

    def __init__(self) -> None:
        self._ours, self.theirs = os.openpty()
        self._modes = termios.tcgetattr(0)
        self._typed = b""
        termios.tcsetattr(self.theirs, termios.TCSANOW, self._modes)
        os.set_blocking(self._ours, False)
        self.resize()

    def resize(self) -> None:
        termios.tcsetwinsize(self._ours, termios.tcgetwinsize(0))

    def copy_until_readable(self, descriptor: int) -> None:
        """Copies until `descriptor` can be read and no output is waiting."""
        tty.setraw(0, termios.TCSANOW)
        try:
            while True:
                sources = [descriptor, self._ours, *([] if self._typed else [0])]
                ready, _, _ = select.select(sources, [self._ours] if self._typed else [], [])
                if self._ours in ready:
                    self._show(os.read(self._ours, _READ_BYTES))
                elif descriptor in ready:
                    return
                if 0 in ready:
                    if not (data := os.read(0, _READ_BYTES)):
                        raise OSError("the terminal has closed")
                    self._typed = translate_signal_keys(self.theirs, data) or data
                if self._typed:
                    with contextlib.suppress(BlockingIOError):
                        self._typed = self._typed[os.write(self._ours, self._typed) :]
        finally:
            termios.tcsetattr(0, termios.TCSANOW, self._modes)

    def _show(self, data: bytes) -> None:
        while data:
            data = data[os.write(1, data) :]
