"""The guest's end of the connection to the host."""

import os
import select
from collections.abc import Sequence
from typing import Any

from kernelgate.guest import frames


class HostConnection:
    """Frames over descriptors 0 and 1. A write blocks, which slows a flood at its source."""

    fileno = 0

    def __init__(self) -> None:
        self._decoder = frames.Decoder()

    def receive(self) -> list[frames.Frame]:
        """Wait for input and return the frames that it completes. Exits once the host is gone."""
        while True:
            try:
                data = os.read(self.fileno, 1 << 18)
            except BlockingIOError:
                select.select([self.fileno], [], [])
                continue
            if not data:
                os._exit(0)
            return self._decoder.feed(data)

    def send(self, kind: str, parts: Sequence[bytes] = (), /, **fields: Any) -> None:
        rest = memoryview(frames.encode(kind, parts, **fields))
        while rest:
            try:
                rest = rest[os.write(1, rest) :]
            except BlockingIOError:
                select.select([], [1], [])
