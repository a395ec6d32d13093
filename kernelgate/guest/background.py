"""A command that runs beside the cells. Its output waits here, so a checkpoint holds it too."""

import binascii
import collections
import signal
import time
from collections.abc import Callable, Mapping
from typing import Any

from kernelgate.guest.connections import Watch
from kernelgate.guest.shell import Shell

KEPT_BYTES = 1 << 20
KEPT_CHUNKS = 10_000
"""A chunk ends wherever the command changes between its two streams."""
_UNREAD_BYTES, _UNREAD_CHUNKS = 64 << 10, 1000
"""A paced command waits while its reader is this far behind."""
_SHOWN_CHARS = 1000


class Log:
    """The end of both streams, in the order in which they came. An offset counts bytes of both."""

    def __init__(self) -> None:
        self.start = self.end = 0
        self._chunks = collections.deque[tuple[str, bytearray]]()

    def add(self, name: str, data: bytes) -> None:
        if self._chunks and self._chunks[-1][0] == name:
            self._chunks[-1][1].extend(data)
        else:
            self._chunks.append((name, bytearray(data)))
        self.end += len(data)
        while (excess := self.end - self.start - KEPT_BYTES) > 0 or len(self._chunks) > KEPT_CHUNKS:
            first = self._chunks[0][1]
            size = excess if 0 < excess < len(first) else len(first)
            del first[:size]
            self.start += size
            if not first:
                self._chunks.popleft()

    def read(self, offset: int) -> list[tuple[str, bytes]]:
        """All from that offset on, or all that is kept."""
        found, left = [], self.end - offset
        for name, data in reversed(self._chunks):
            if left <= 0:
                break
            found.append((name, bytes(data[-left:])))
            left -= len(data)
        return found[::-1]


class Background:
    def __init__(self, order: Mapping[str, Any], watch: Watch, notify: Callable[[], None]) -> None:
        self.log = Log()
        self.shell = Shell(watch, self._on_output)
        self._id = order["id"]
        self._command = order["command"][:_SHOWN_CHARS]
        self._terminal = bool(order.get("terminal"))
        self._paced = bool(order.get("paced"))
        self._hang_up_s: float | None = order.get("hang_up_s")
        self._patience_s: float | None = order.get("patience_s")
        self._patient_until: float | None = None
        self._has_reader = True
        self._label = order.get("label")
        self._notify = notify
        self._began = self._read_at = time.monotonic()
        self._ended: float | None = None
        self._deadline: float | None = order.get("timeout_s") and self._began + order["timeout_s"]
        self._stopped_as: str | None = None
        self._awaited = False
        self._read_to = self._unread_chunks = 0

    @property
    def wake_at(self) -> float | None:
        due = (self.shell.wake_at, self._deadline, self._hang_up_at, self._patient_until)
        return None if self.shell.over else min(filter(None, due), default=None)

    @property
    def _hang_up_at(self) -> float | None:
        return self._hang_up_s and self._read_at + self._hang_up_s

    def describe(self) -> dict[str, Any]:
        shell = self.shell
        ended = self._stopped_as or ("error" if shell.exit_code else "ok")
        return {
            "id": self._id,
            "pid": shell.pid,
            "command": self._command,
            "terminal": self._terminal,
            "status": ended if shell.over else "running",
            "exit_code": shell.exit_code if shell.over else None,
            "duration_ms": round(1000 * ((self._ended or time.monotonic()) - self._began)),
            "output_bytes": self.log.end,
            "label": None if shell.over else self._label,
        }

    def read(self, offset: int | None, *, awaited: bool) -> dict[str, Any]:
        """Without an offset, it gives no output. If `awaited`, the host hears of the next."""
        self.renew()
        start = self.log.end if offset is None else min(max(offset, self.log.start), self.log.end)
        chunks = self.log.read(start)
        if offset is not None:
            self._read_to, self._unread_chunks = self.log.end, 0
            self._has_reader, self._patient_until = True, None
            self.shell.hold(False)
        self._awaited |= awaited and not chunks
        shown = [
            {"stream": name, "data": binascii.b2a_base64(data, newline=False).decode()}
            for name, data in chunks
        ]
        return {"process": self.describe(), "offset": start, "chunks": shown}

    def renew(self) -> None:
        """Its reader is still there, or has had no chance to show it."""
        self._read_at = time.monotonic()

    def stop(self, status: str) -> None:
        """Also stops what a command that has ended left running, and then keeps its status."""
        if self.shell.exit_code is None:
            self._stopped_as = self._stopped_as or status
        self._deadline = None
        self.shell.hold(False)
        self.shell.stop(signal.SIGTERM)

    def stop_pacing(self) -> None:
        self._has_reader, self._patient_until = False, None
        self.shell.hold(False)

    def hang_up(self) -> None:
        """As when a terminal is closed: what runs under `nohup` goes on."""
        self._hang_up_s, self._paced = None, False
        self.shell.hold(False)
        self.shell.signal_session(signal.SIGHUP)

    def tick(self) -> None:
        now, shell = time.monotonic(), self.shell
        if self._patient_until and now >= self._patient_until:
            self.stop_pacing()
        if shell.exit_code is None:
            if self._deadline and now >= self._deadline:
                self.stop("timeout")
            elif self._hang_up_at and now >= self._hang_up_at:
                self.hang_up()
        shell.tick()
        if shell.over and self._ended is None:
            self._ended = now

    def _on_output(self, name: str, data: bytes) -> None:
        self.log.add(name, data)
        self._unread_chunks += 1
        behind = self.log.end - self._read_to >= _UNREAD_BYTES
        if self._paced and self._has_reader and (behind or self._unread_chunks >= _UNREAD_CHUNKS):
            self.shell.hold(self.shell.exit_code is None)
            if self._patience_s and self._patient_until is None:
                self._patient_until = time.monotonic() + self._patience_s
        if self._awaited:
            self._awaited = False
            self._notify()
