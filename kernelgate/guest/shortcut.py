"""The shortcut: a plain socket that a kernel may use in place of ZMQ for shell and iopub.

ZMQ makes over a hundred system calls for one cell, and under gVisor those are nearly all of a small
cell's time. A message is sent as packets, so one that an interrupt cuts short is merely dropped.
"""

import marshal
import socket
from collections.abc import Iterator, Sequence

VARIABLE = "KERNEL_SHORTCUT"
"""A kernelspec sets this variable to ask for the shortcut. The relay puts the descriptor in it."""

_PAYLOAD = 60 << 10
_FIRST, _LAST = 1, 2


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def packets(channel: str, parts: Sequence[bytes]) -> Iterator[bytes]:
    """Splits a message into packets, whose first byte marks the first and the last of them."""
    whole = memoryview(marshal.dumps((channel, list(parts))))
    for start in range(0, len(whole), _PAYLOAD):
        marks = (start == 0) * _FIRST | (start + _PAYLOAD >= len(whole)) * _LAST
        yield bytes([marks]) + whole[start : start + _PAYLOAD]


class Reader:
    """Puts messages together from the packets on one end of the socket."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._pieces: list[bytes] = []

    def read(self) -> tuple[str, list[bytes]] | None:
        """Reads one packet, and returns the channel and parts of the message that it completes.

        Returns None if more packets must follow, and raises `BlockingIOError` if none is waiting.
        """
        packet = self._end.recv(1 + _PAYLOAD, socket.MSG_DONTWAIT)
        if not packet:
            raise BlockingIOError
        if packet[0] & _FIRST:
            self._pieces = []
        self._pieces.append(packet[1:])
        if not packet[0] & _LAST:
            return None
        whole, self._pieces = b"".join(self._pieces), []
        message: tuple[str, list[bytes]] = marshal.loads(whole)
        return message
