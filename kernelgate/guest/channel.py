"""Sends messages over Unix sockets between the processes of a shared sandbox.

A message is a number or a program's start options, and may carry file descriptors. Only the
launcher decodes anything but a number, and it has given up its privileges by then.
"""

import _socket
import marshal
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

Channel = _socket.socket

_NUMBER = struct.Struct("i")
_ANCILLARY_BYTES = _socket.CMSG_SPACE(3 * _NUMBER.size)


def pair() -> tuple[Channel, Channel]:
    return _socket.socketpair()


def from_descriptor(descriptor: int) -> Channel:
    return Channel(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)


def send(
    channel: Channel, number: int, descriptors: "Sequence[int]" = (), body: bytes = b""
) -> None:
    data = _NUMBER.pack(number) + body
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, b"".join(map(_NUMBER.pack, descriptors)))]
    if rest := data[channel.sendmsg([data], rights if descriptors else []) :]:
        channel.sendall(rest)


def receive(channel: Channel) -> tuple[int, list[int]]:
    """Returns the next number and the descriptors that came with it, which close on `exec`.

    Raises `EOFError` once the other end is closed.
    """
    number, rights, _, _ = channel.recvmsg(_NUMBER.size, _ANCILLARY_BYTES, _socket.MSG_CMSG_CLOEXEC)
    if not number:
        raise EOFError
    descriptors = [each for _, _, data in rights for (each,) in _NUMBER.iter_unpack(data)]
    return _NUMBER.unpack(number)[0], descriptors


def send_options(channel: Channel, options: "dict[str, Any]", descriptors: "Sequence[int]") -> None:
    body = marshal.dumps(options)
    send(channel, len(body), descriptors, body)


def receive_options(channel: Channel) -> "tuple[dict[str, Any], list[int]]":
    length, descriptors = receive(channel)
    return marshal.loads(channel.recv(length, _socket.MSG_WAITALL)), descriptors
