"""The kernel's end of the relay's shortcut socket (see `kernelgate.guest.shortcut`)."""

import asyncio
import contextlib
import inspect
import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import zmq
from tornado.ioloop import IOLoop

from kernelgate_python import generators

# User code must not find the relay's package in place of one that it installs.
sys.path.append("/srv")
from kernelgate.guest import shortcut

sys.path.pop()
for _name in [name for name in sys.modules if name.partition(".")[0] == "kernelgate"]:
    del sys.modules[_name]

_DELIMITER = b"<IDS|MSG>"
_RESTORED = b'"msg_type": "kernelgate_restored_request"'


class ShortcutStream:
    """Stands in for ipykernel's ZMQ shell stream, and also carries its iopub messages."""

    def __init__(self) -> None:
        self._end = socket.socket(fileno=int(os.environ.pop(shortcut.VARIABLE)))
        self._end.set_inheritable(False)
        self._reader = shortcut.Reader(self._end)
        self._sending = threading.RLock()
        self._handling: set[asyncio.Future[Any]] = set()
        self._forked = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_forked", True))

    def send(self, channel: str, parts: Sequence[Any]) -> None:
        """Sends a message. It blocks while the relay is behind, which slows a flood down."""
        if not self._forked:
            body = [bytes(part) for part in parts]
            with self._sending:
                for packet in shortcut.packets(channel, body[body.index(_DELIMITER) + 2 :]):
                    self._end.send(packet)

    def send_multipart(self, parts: Sequence[Any], **_: object) -> None:
        self.send("shell", parts)

    def flush(self, *_: object, **__: object) -> None:
        """Does nothing, since this stream buffers nothing."""

    def on_recv(self, handle: Callable[[list[zmq.Frame]], object], **_: object) -> None:
        """Passes each shell request to `handle`, as the ZMQ frames that ipykernel expects."""

        def read(*_: object) -> None:
            with contextlib.suppress(BlockingIOError):
                message = None if self._forked else self._reader.read()
                if message and _RESTORED in message[1][0]:
                    # It needs no reply, and ipykernel's handling would hold up the next cell.
                    generators.reseed_secret_generators()
                elif message:
                    # The first part is the ZMQ identity to which an input prompt is sent.
                    parts = b"relay", _DELIMITER, b"", *message[1]
                    handling = handle([zmq.Frame(part, copy=True) for part in parts])
                    if inspect.isawaitable(handling):
                        self._handling.add(task := asyncio.ensure_future(handling))
                        task.add_done_callback(self._handling.discard)

        IOLoop.current().add_handler(self._end, read, IOLoop.READ)
