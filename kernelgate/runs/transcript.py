"""What one run has produced so far: its bounded fields and its numbered events."""

import asyncio
import codecs
from collections.abc import AsyncGenerator
from typing import Any

from kernelgate.executions.output import REPLY_CHARS, BoundedText
from kernelgate.feedback.text import fair_shares
from kernelgate.schemas.executions import UNFINISHED
from kernelgate.schemas.runs import CaseResult, Run, RunEnding, RunEvent

_STREAMS = ("compile_output", "stdout", "stderr")
_EVENT_BYTES = 64
"""What an event costs beyond its text, which bounds their number."""
_FLOOD_BYTES_PER_S = 64 << 20


class Streams:
    """Decodes the streams with these names, and keeps the head and the tail of each."""

    def __init__(self, *names: str) -> None:
        self._texts = {name: BoundedText() for name in names}
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder(errors="replace") for name in names}

    def add(self, name: str, data: bytes, *, final: bool = False) -> str:
        text = self._decoders[name].decode(data, final)
        self._texts[name].add(text)
        return text

    def needs(self) -> int:
        """Returns how many characters `fields` could use."""
        return min(sum(text.needed_chars() for text in self._texts.values()), REPLY_CHARS)

    def fields(self, most: int = REPLY_CHARS) -> dict[str, Any]:
        """Returns each stream's text by name, in `most` characters in all, and `truncated`."""
        needs = [text.needed_chars() for text in self._texts.values()]
        shares = fair_shares(needs, min(most, REPLY_CHARS))
        named = zip(self._texts.items(), shares, strict=True)
        texts = {name: text.within(share) for (name, text), share in named}
        return {**texts, "truncated": shares != needs}


async def hold_back(flood: bytes) -> None:
    """Slows down a program whose output nobody will see, so that it cannot keep the server busy."""
    await asyncio.sleep(len(flood) / _FLOOD_BYTES_PER_S)


def ended(run: Run, ending: RunEnding | None) -> Run:
    """Returns the run as finished.

    Cases that were not run take the status of `ending`. Without an ending, the run takes that of
    its first failed case.
    """
    if run.cases is None:
        assert ending
        return run.model_copy(update=dict(ending))
    cases = run.cases
    first = next((index for index, case in enumerate(cases) if case.status != "ok"), 0)
    outcome = ending or cases[first]
    message = outcome.message
    if not ending and outcome.status != "ok":
        what = message or f"The program exited with {outcome.exit_code}."
        message = f"Case {first + 1} of {len(cases)}: {what}"
    unrun = {"status": outcome.status, "message": message}
    cases = [case.model_copy(update=unrun) if case.status in UNFINISHED else case for case in cases]
    passed = all(case.status == "ok" and case.passed is not False for case in cases)
    fields = {
        **unrun,
        "exit_code": outcome.exit_code,
        "cases": cases,
        "passed": None if run.passed is None else passed,
        "truncated": run.truncated or any(case.truncated for case in cases),
    }
    return run.model_copy(update=fields)


class Transcript:
    """The progress of a run whose end is not stored yet, for clients to read and follow."""

    def __init__(self, run: Run, stream_bytes: int) -> None:
        self.events: list[RunEvent] = []
        self.finished = asyncio.Event()
        self.cases_done = 0
        self._run = run
        self._room = stream_bytes
        self._grew = asyncio.Event()
        self._streams = Streams(*_STREAMS)

    @property
    def flooded(self) -> bool:
        """Whether the output has passed the limit on what is streamed."""
        return self._room < 0

    @property
    def cpu_ms(self) -> int:
        """The CPU time to charge for the compiler and the finished cases."""
        return self._run.cpu_ms + self._run.compile_ms

    def view(self) -> Run:
        if self.finished.is_set() and self._run.status not in UNFINISHED:
            return self._run
        return self._run.model_copy(update=self._streams.fields())

    def begin(self) -> None:
        self._run = self._run.model_copy(update={"status": "running"})
        self._emit("status", {"execution_state": "busy"})

    async def add(self, name: str, data: bytes) -> None:
        self._take(name, data, final=False)
        if self.flooded:
            await hold_back(data)

    def add_compile_time(self, compile_ms: int) -> None:
        self._run = self._run.model_copy(update={"compile_ms": compile_ms})

    def add_case(self, case: CaseResult) -> None:
        run, cases = self._run, list(self._run.cases or ())
        cases[self.cases_done] = case
        figures = {
            "duration_ms": run.duration_ms + case.duration_ms,
            "cpu_ms": run.cpu_ms + case.cpu_ms,
            "peak_memory_mb": max(run.peak_memory_mb, case.peak_memory_mb),
        }
        self._run = run.model_copy(update={**figures, "cases": cases})
        self._emit("case_done", {"index": self.cases_done, **case.model_dump(mode="json")})
        self.cases_done += 1

    def finish(self, ending: RunEnding | None) -> Run:
        """Returns the finished run, which readers see only after `announce`."""
        for name in _STREAMS:
            self._take(name, b"", final=True)
        return ended(self.view(), ending)

    def announce(self, run: Run) -> None:
        """Shows the finished run to readers, and ends their streams of events."""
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
        """Decodes a stream's bytes, and emits them as an event until the limit is reached."""
        text = self._streams.add(name, data, final=final)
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
