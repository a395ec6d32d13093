"""Makes Ctrl-C, Ctrl-Z and Ctrl-\\ on gVisor's pty do what they do on Linux's.

gVisor ignores these keys while a whole line is waiting to be read. And when it does turn one into
a signal, it also passes the key on as text.
"""

import contextlib
import os
import termios

_KEYS = (termios.VINTR, termios.VQUIT, termios.VSUSP)
_LINE_BYTES = 4096
_MAX_LINES = 20_000


def translate_signal_keys(terminal: int, data: bytes) -> bytes | None:
    """Returns what to type in place of `data`, or None if `data` has none of these keys.

    If it has one, the terminal's unread input is dropped, and the caller must drop any that it has
    buffered. `terminal` is the programs' end of the pty.
    """
    *_, modes, _, _, characters = termios.tcgetattr(terminal)
    if not (modes & termios.ISIG and modes & termios.ICANON):
        return None
    keys = {characters[key] for key in _KEYS} - {b"\0"}
    found = sorted((at, key) for key in keys if (at := data.rfind(key)) >= 0)
    if not found:
        return None
    _drop_unread_lines(terminal)
    erase: bytes = characters[termios.VERASE]
    signals = b"".join(key + erase for _, key in found)
    # An unfinished line cannot be read, and gVisor has no key that drops it, so it is erased.
    return erase * _LINE_BYTES + signals + data[found[-1][0] + 1 :]


def _drop_unread_lines(terminal: int) -> None:
    """Reads the lines away through a new descriptor, since the programs' own one blocks."""
    with contextlib.suppress(OSError):
        reader = os.open(os.ttyname(terminal), os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            for _ in range(_MAX_LINES):
                if not os.read(reader, _LINE_BYTES):
                    break
        finally:
            os.close(reader)
