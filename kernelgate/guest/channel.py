"""Messages between the processes of a shared sandbox: a number or an order, and descriptors.

Only a launcher, which has given up its privileges by then, decodes anything but a number.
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
_ROOM = _socket.CMSG_SPACE(3 * _NUMBER.size)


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
    """Raises `EOFError` once the other end is closed. The descriptors close at an `exec`."""
    number, rights, _, _ = channel.recvmsg(_NUMBER.size, _ROOM, _socket.MSG_CMSG_CLOEXEC)
    if not number:
        raise EOFError
    descriptors = [each for _, _, data in rights for (each,) in _NUMBER.iter_unpack(data)]
    return _NUMBER.unpack(number)[0], descriptors


def send_order(channel: Channel, order: "dict[str, Any]", descriptors: "Sequence[int]") -> None:
    body = marshal.dumps(order)
    send(channel, len(body), descriptors, body)


def receive_order(channel: Channel) -> "tuple[dict[str, Any], list[int]]":
    length, descriptors = receive(channel)
    return marshal.loads(channel.recv(length, _socket.MSG_WAITALL)), descriptors
