"""Messages between the processes of a shared sandbox: a JSON value, and descriptors."""

import array
import json
import socket
from collections.abc import Sequence
from typing import Any

_MOST_DESCRIPTORS = 3
_LENGTH_BYTES = 4


def send(channel: socket.socket, value: object, descriptors: Sequence[int] = ()) -> None:
    body = json.dumps(value).encode()
    data = len(body).to_bytes(_LENGTH_BYTES) + body
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))]
    if rest := data[channel.sendmsg([data], rights if descriptors else []) :]:
        channel.sendall(rest)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """Raises `EOFError` once the other end is closed. The descriptors close at an `exec`."""
    descriptors = array.array("i")
    room = socket.CMSG_SPACE(_MOST_DESCRIPTORS * descriptors.itemsize)
    length, rights, _, _ = channel.recvmsg(_LENGTH_BYTES, room, socket.MSG_CMSG_CLOEXEC)
    if not length:
        raise EOFError
    for _, _, data in rights:
        descriptors.frombytes(data)
    return json.loads(channel.recv(int.from_bytes(length), socket.MSG_WAITALL)), [*descriptors]
