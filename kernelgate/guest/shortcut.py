"""A plain socket on which a kernel may take shell requests, and send replies and iopub.

ZMQ makes over a hundred system calls for one cell, and under gVisor those are nearly all of a small
cell's time. A message travels as packets, so one that an interrupt cuts short is merely dropped.
"""

import marshal
import socket
from collections.abc import Iterator, Sequence

VARIABLE = "KERNEL_SHORTCUT"
"""A kernelspec asks for it by setting this. The kernel then finds its descriptor there."""

_PAYLOAD = 60 << 10
_FIRST, _LAST = 1, 2


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def packets(channel: str, parts: Sequence[bytes]) -> Iterator[bytes]:
    whole = memoryview(marshal.dumps((channel, list(parts))))
    for start in range(0, len(whole), _PAYLOAD):
        marks = (start == 0) * _FIRST | (start + _PAYLOAD >= len(whole)) * _LAST
        yield bytes([marks]) + whole[start : start + _PAYLOAD]


class Reader:
    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._pieces: list[bytes] = []

    def read(self) -> tuple[str, list[bytes]] | None:
        """Takes one packet, and gives the message that it completes. Raises `BlockingIOError`."""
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
