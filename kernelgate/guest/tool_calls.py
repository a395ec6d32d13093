"""Carries a cell's calls of its client's tools to the host.

Between the host's `open_tools` request and its `close_tools`, the relay listens at `PATH`. Any
process makes a call by connecting and sending one line of JSON with `name` and `input`. That goes
to the host as a `tool_call` frame. The host's `tool_result` is JSON with `output` or `error`, after
which the relay hangs up. If it hangs up without a result, the cell has ended.
"""

import contextlib
import itertools
import os
import socket
from collections.abc import Collection

from kernelgate.guest.connections import PollFor
from kernelgate.guest.frames import Frame
from kernelgate.guest.stdio import HostConnection

PATH = "/tmp/.tools.socket"
NOTICES = ("tool_result", "close_tools")
MAX_CALL_BYTES = 512 << 10
MAX_OPEN_CALLS = 64
"""Further callers wait in the listener's backlog."""

_BACKLOG = 1024


class _ToolConnection:
    """The connection of one tool call, with its request so far and its unsent result."""

    def __init__(self, peer: socket.socket) -> None:
        self.peer = peer
        self.request: bytearray | None = bytearray()
        """None once the request has been sent to the host."""
        self.unwritten = memoryview(b"")


class ToolSocket:
    """The Unix socket at `PATH`, and the calls that are open on it."""

    def __init__(self, host: HostConnection, poll_for: PollFor) -> None:
        self._host = host
        self._poll_for = poll_for
        self._listener: socket.socket | None = None
        self._numbers = itertools.count(1)
        self._calls: dict[int, _ToolConnection] = {}

    def open(self) -> None:
        self._close()
        self._listener = listener = socket.socket(socket.AF_UNIX)
        listener.setblocking(False)
        listener.bind(PATH)
        listener.listen(_BACKLOG)
        self._poll_listener()

    def handle_notice(self, frame: Frame) -> None:
        if frame.kind == "close_tools":
            self._close()
        elif call := self._calls.pop(frame.fields["id"], None):
            # The call moves to the end, so that results that arrive together are written in order.
            self._calls[frame.fields["id"]] = call
            call.unwritten = memoryview(frame.parts[0])
            self._poll_for(call.peer.fileno(), False, True)

    def handle_ready(self, ready: Collection[int]) -> None:
        if self._listener is None:
            return
        for number, call in list(self._calls.items()):
            if call.peer.fileno() in ready:
                try:
                    self._transfer(number, call)
                except BlockingIOError:
                    pass
                except OSError:
                    self._remove(number)
        with contextlib.suppress(OSError):
            while self._listener.fileno() in ready and len(self._calls) < MAX_OPEN_CALLS:
                peer, _ = self._listener.accept()
                peer.setblocking(False)
                self._calls[next(self._numbers)] = _ToolConnection(peer)
                self._poll_for(peer.fileno(), True, False)
        self._poll_listener()

    def _transfer(self, number: int, call: _ToolConnection) -> None:
        if call.unwritten:
            call.unwritten = call.unwritten[call.peer.send(call.unwritten) :]
            if not call.unwritten:
                self._remove(number)
        elif call.request is not None:
            data = call.peer.recv(1 << 18)
            # One byte too many is enough for the host to refuse it.
            call.request += data[: MAX_CALL_BYTES + 1 - len(call.request)]
            if not data:
                self._remove(number)
            elif data.endswith(b"\n"):
                # The call counts as open until the host answers, even if its caller hangs up.
                self._poll_for(call.peer.fileno(), False, False)
                self._host.send("tool_call", [bytes(call.request)], id=number)
                call.request = None

    def _poll_listener(self) -> None:
        if self._listener:
            self._poll_for(self._listener.fileno(), len(self._calls) < MAX_OPEN_CALLS, False)

    def _remove(self, number: int) -> None:
        self._release(self._calls.pop(number).peer)

    def _release(self, end: socket.socket) -> None:
        self._poll_for(end.fileno(), False, False)
        end.close()

    def _close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(PATH)
        for number in list(self._calls):
            self._remove(number)
        if self._listener:
            self._release(self._listener)
            self._listener = None
