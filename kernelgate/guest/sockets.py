"""The ZMQ sockets between the relay and its kernel. They never leave the sandbox."""

import json
import os
from collections.abc import Callable

import zmq

from kernelgate.guest.message import RawMessage

_DIRECTORY = "/tmp/.kernel"
_PREFIX = f"{_DIRECTORY}/socket"
_PORTS = {"iopub": 1, "shell": 2, "control": 3, "stdin": 4, "hb": 5}
_DELIMITER = b"<IDS|MSG>"


def write_connection_file() -> str:
    """Messages are unsigned: all who can reach these sockets could also read a key."""
    os.makedirs(_DIRECTORY, exist_ok=True)
    path = f"{_DIRECTORY}/connection.json"
    settings = {"transport": "ipc", "ip": _PREFIX, "key": "", "signature_scheme": "hmac-sha256"}
    with open(path, "w") as file:
        json.dump(settings | {f"{name}_port": port for name, port in _PORTS.items()}, file)
    return path


class Sockets:
    def __init__(self, address: Callable[[str, int], str]) -> None:
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.by_channel: dict[str, zmq.Socket[bytes]] = {}
        for channel in ("iopub", "shell", "control", "stdin"):
            socket = context.socket(zmq.SUB if channel == "iopub" else zmq.DEALER)
            socket.reconnect_ivl = 20
            if channel == "iopub":
                socket.subscribe(b"")
                # Our kernels wait when this queue is full, so it bounds memory and drops nothing.
                socket.rcvhwm = 64
            else:
                # A kernel sends its input prompt to the identity that sent the shell request.
                socket.identity = b"relay"
            socket.connect(address(_PREFIX, _PORTS[channel]))
            self.by_channel[channel] = socket

    def send(self, message: RawMessage) -> None:
        """Raises `zmq.Again` if the kernel has left a thousand messages unread."""
        parts = [_DELIMITER, b"", *message.parts]
        self.by_channel[message.channel].send_multipart(parts, zmq.NOBLOCK)

    def receive(self, channel: str) -> RawMessage | None:
        """The next well-formed message that is already waiting."""
        while True:
            try:
                parts = self.by_channel[channel].recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return None
            if _DELIMITER in parts and len(body := parts[parts.index(_DELIMITER) + 2 :]) >= 4:
                return RawMessage(channel, body)
