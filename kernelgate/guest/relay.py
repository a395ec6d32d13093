"""Process 1 of a session's sandbox: starts the kernel and carries its messages over stdio.

The host sends `message` and `interrupt` frames, which get no answer, and requests, which carry
an `id` and get one `reply`. The relay sends `message`, `data` (file bytes during a scan),
`reply` and, last of all, `exited`. If `start` asks for it, both also send `tunnel` frames.
"""

import json
import os
import time
from typing import Any

import zmq

from kernelgate.guest import adapter
from kernelgate.guest.fit import fit
from kernelgate.guest.frames import Frame
from kernelgate.guest.message import RawMessage
from kernelgate.guest.process import Child
from kernelgate.guest.sockets import Sockets, write_connection_file
from kernelgate.guest.stdio import Line
from kernelgate.guest.tunnel import Tunnel
from kernelgate.guest.workdir import ROOT, Workdir

_BATCH = 64
_PROBE_INTERVAL_S = 0.2


class Relay:
    def __init__(self, line: Line, start: Frame) -> None:
        self._line = line
        self._workdir = Workdir()
        self._adapter = adapter.load(start.fields["resource_dir"], self._to_kernel, self._to_host)
        connection_file = write_connection_file()
        argv = [word.replace("{connection_file}", connection_file) for word in start.fields["argv"]]
        self._child = Child(argv, {**os.environ, **start.fields["env"]})
        self._sockets = Sockets(self._adapter.address)
        self._poller = zmq.Poller()
        sources = (line.fileno, self._child.wakeup, *self._child.pipes)
        for source in (*sources, *self._sockets.by_channel.values()):
            self._poller.register(source, zmq.POLLIN)
        self._cell: dict[str, Any] = {}
        self._paused = False
        self._await_kernel()
        self._tunnel = Tunnel(line, self._watch) if start.fields.get("tunnel") else None
        line.send("reply", id=start.fields["id"])

    def run(self) -> None:
        while True:
            # While paused, nothing is written, so a checkpoint never holds half a frame.
            ready = {self._line.fileno: zmq.POLLIN} if self._paused else dict(self._poller.poll())
            for channel, socket in self._sockets.by_channel.items():
                if socket in ready:
                    self._forward(channel)
            if not ready.keys().isdisjoint(self._child.pipes):
                self._forward_output()
            if self._child.wakeup in ready:
                self._check_kernel()
            if self._tunnel:
                self._tunnel.attend(ready)
            if self._line.fileno in ready:
                for frame in self._line.receive():
                    self._obey(frame)

    def _watch(self, descriptor: int, readable: bool, writable: bool) -> None:
        self._poller.register(descriptor, readable * zmq.POLLIN | writable * zmq.POLLOUT)

    def _await_kernel(self) -> None:
        """Probe until iopub answers too: what is published before a subscription lands is lost."""
        answered = published = False
        probed_at = 0.0
        while not (answered and published):
            if not probed_at or (answered and time.monotonic() - probed_at > _PROBE_INTERVAL_S):
                self._adapter.from_host(RawMessage.make("shell", "kernel_info_request", {}, {}))
                probed_at = time.monotonic()
            if self._line.fileno in dict(self._poller.poll(50)):
                self._line.receive()
            answered |= self._sockets.receive("shell") is not None
            published |= self._sockets.receive("iopub") is not None
            self._forward_output()
            self._check_kernel()

    def _obey(self, frame: Frame) -> None:
        self._paused = frame.kind == "pause"
        if frame.kind == "message":
            message = RawMessage(frame.fields["channel"], frame.parts)
            if message.type == "execute_request" and not message.content.get("silent"):
                self._cell = message.header
            self._adapter.from_host(message)
        elif frame.kind == "interrupt":
            self._child.interrupt()
        elif frame.kind == "tunnel" and self._tunnel:
            self._tunnel.obey(frame)
        else:
            try:
                answer = json.dumps(self._answer(frame)).encode()
                self._line.send("reply", [answer], id=frame.fields["id"])
            except OSError as error:
                self._line.send("reply", id=frame.fields["id"], errno=error.errno or 0)

    def _answer(self, request: Frame) -> object:
        fields = request.fields
        if request.kind == "scan":
            return self._workdir.scan(fields["max_bytes"], lambda d: self._line.send("data", [d]))
        if request.kind == "disk":
            return self._workdir.used_bytes()
        if request.kind == "write":
            self._workdir.write(fields["entry"], fields["offset"], request.parts[0])
        elif request.kind == "remove":
            self._workdir.remove(fields["path"])
        elif request.kind == "resume" and fields.get("restored") and self._tunnel:
            self._tunnel.reset()
        return None

    def _to_kernel(self, message: RawMessage) -> None:
        try:
            self._sockets.send(message)
        except zmq.Again:
            self._stream("stderr", f"[the kernel is not reading; a {message.type} was dropped]\n")

    def _to_host(self, message: RawMessage) -> None:
        if message.parent.get("session") == "relay":
            return
        for piece, cut in fit(message):
            self._line.send("message", piece.parts, channel=piece.channel, cut=cut)

    def _forward(self, channel: str) -> None:
        """Pass on one batch, so that a flood cannot hold up an interrupt."""
        for _ in range(_BATCH):
            message = self._sockets.receive(channel)
            if message is None:
                return
            if channel == "iopub" and message.type != "stream":
                # What the code wrote to its descriptors comes before its result and its `idle`.
                self._forward_output(final=message.is_idle)
            self._adapter.from_kernel(message)

    def _forward_output(self, *, final: bool = False) -> None:
        for name, text in self._child.output(final=final):
            self._stream(name, text)

    def _stream(self, name: str, text: str) -> None:
        self._to_host(RawMessage.make("iopub", "stream", {"name": name, "text": text}, self._cell))

    def _check_kernel(self) -> None:
        code = self._child.reap()
        if code is None:
            return
        iopub = self._sockets.by_channel["iopub"]
        while iopub.poll(20):
            self._forward("iopub")
        self._forward("shell")
        self._forward_output(final=True)
        self._line.send("exited", code=code)
        os._exit(0)


def main() -> None:
    os.chdir(ROOT)
    os.makedirs(os.environ["HOME"], exist_ok=True)
    line = Line()
    while not (first := line.receive()):
        pass
    Relay(line, first[0]).run()


if __name__ == "__main__":
    main()
