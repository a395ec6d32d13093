"""What one run has produced so far: its bounded fields and its numbered events."""

import asyncio
import codecs
from collections.abc import AsyncGenerator
from typing import Any

from kernelgate.executions.output import REPLY_CHARS, Text
from kernelgate.feedback.text import fair_shares
from kernelgate.schemas.runs import Ending, Run, RunEvent

_STREAMS = ("compile_output", "stdout", "stderr")
_EVENT_BYTES = 64
"""What an event costs beyond its text, which bounds their number."""
_FLOOD_BYTES_PER_S = 64 << 20


class Transcript:
    def __init__(self, run: Run, stream_bytes: int) -> None:
        self.events: list[RunEvent] = []
        self.finished = asyncio.Event()
        self._run = run
        self._room = stream_bytes
        self._grew = asyncio.Event()
        self._texts = {name: Text() for name in _STREAMS}
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder(errors="replace") for name in _STREAMS}

    @property
    def flooded(self) -> bool:
        return self._room < 0

    def view(self) -> Run:
        needs = [text.needs() for text in self._texts.values()]
        shares = fair_shares(needs, REPLY_CHARS)
        fields = {
            name: text.within(share)
            for (name, text), share in zip(self._texts.items(), shares, strict=True)
        }
        return self._run.model_copy(update={**fields, "truncated": shares != needs})

    def begin(self) -> None:
        self._run = self._run.model_copy(update={"status": "running"})
        self._emit("status", {"execution_state": "busy"})

    async def add(self, name: str, data: bytes) -> None:
        self._take(name, data, final=False)
        if self.flooded:
            # Nobody gets to see a flood, so it may not keep the server busy.
            await asyncio.sleep(len(data) / _FLOOD_BYTES_PER_S)

    def finish(self, ending: Ending) -> Run:
        """Gives the finished run, which readers see only after `announce`."""
        for name in _STREAMS:
            self._take(name, b"", final=True)
        return self.view().model_copy(update=dict(ending))

    def announce(self, run: Run) -> None:
        self._run = run
        self.finished.set()
        self._emit("execution_done", run.model_dump(mode="json"))

    async def follow(self, after: int) -> AsyncGenerator[RunEvent, None]:
        while after < len(self.events) or not self.finished.is_set():
            if after < len(self.events):
                yield self.events[after]
                after += 1
            else:
                await self._grew.wait()

    def _take(self, name: str, data: bytes, *, final: bool) -> None:
        text = self._decoders[name].decode(data, final)
        self._texts[name].add(text)
        if not text or self.flooded:
            return
        encoded = text.encode()
        if kept := encoded[: self._room].decode(errors="ignore"):
            self._emit("stream", {"name": name, "text": kept})
        if len(encoded) > self._room:
            self._room = -1
            self._emit("truncated", {"message": "The stream is full. The run goes on."})
        else:
            self._room = max(self._room - len(encoded) - _EVENT_BYTES, 0)

    def _emit(self, kind: Any, content: dict[str, Any]) -> None:
        seq = len(self.events) + 1
        self.events.append(RunEvent(seq=seq, execution_id=self._run.id, type=kind, content=content))
        self._grew.set()
        self._grew = asyncio.Event()
