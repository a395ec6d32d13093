"""Compares a program's whole output with what was expected, without holding the output."""

import hashlib

_PIECE_BYTES = 64 << 10


class _Digest:
    """Hashes a text, ignoring white space at the ends of lines and blank lines at its end."""

    def __init__(self, most_bytes: int) -> None:
        self.hash = hashlib.sha256()
        self._most_bytes = most_bytes
        # White space waits in these two until more text shows that it counts.
        self._newlines = 0
        self._spaces = bytearray()

    def add(self, data: bytes) -> None:
        for offset in range(0, len(data), _PIECE_BYTES):
            self._add_piece(data[offset : offset + _PIECE_BYTES])

    def _add_piece(self, piece: bytes) -> None:
        if body := piece.rstrip():
            self.hash.update(b"\n" * self._newlines)
            lines = (bytes(self._spaces) + body).split(b"\n")
            self.hash.update(b"\n".join(map(bytes.rstrip, lines)))
            self._newlines, self._spaces = 0, bytearray()
        tail = piece[len(body) :]
        if newlines := tail.count(b"\n"):
            self._newlines = min(self._newlines + newlines, self._most_bytes)
            self._spaces.clear()
        self._spaces += tail.rpartition(b"\n")[2]
        del self._spaces[self._most_bytes :]


class OutputMatcher:
    """Compares output, as it arrives, with the expected text."""

    def __init__(self, expected: bytes) -> None:
        """Hashes the expected text, which takes a while if it is long."""
        # More white space than this, once it counts, makes the output too long in any case.
        self._expected, self._printed = _Digest(len(expected) + 1), _Digest(len(expected) + 1)
        self._expected.add(expected)

    def add(self, output: bytes) -> None:
        self._printed.add(output)

    @property
    def matches(self) -> bool:
        return self._printed.hash.digest() == self._expected.hash.digest()
