"""Makes Ctrl-C, Ctrl-Z and Ctrl-\\ on gVisor's pty do what they do on Linux's.

gVisor looks at no key while a whole line waits to be read, and also passes on as text a key that it
has made a signal of.
"""

import contextlib
import os
import termios

_KEYS = (termios.VINTR, termios.VQUIT, termios.VSUSP)
_LINE_BYTES = 4096
_MAX_LINES = 20_000


def pressed(terminal: int, data: bytes) -> bytes | None:
    """None if `data` has no such key. Otherwise what is unread is dropped, and this is to be typed
    in place of it and of `data`. `terminal` is the programs' end of the pty.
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
    # A line that has no end yet cannot be read, and gVisor has no key that drops it.
    return erase * _LINE_BYTES + signals + data[found[-1][0] + 1 :]


def _drop_unread_lines(terminal: int) -> None:
    """Through a descriptor of its own, since the programs' one blocks."""
    with contextlib.suppress(OSError):
        reader = os.open(os.ttyname(terminal), os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            for _ in range(_MAX_LINES):
                if not os.read(reader, _LINE_BYTES):
                    break
        finally:
            os.close(reader)
