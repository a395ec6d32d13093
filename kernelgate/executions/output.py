"""Sums up a cell's messages as the bounded fields of its execution."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from kernelgate.executions import pages
from kernelgate.feedback import displays
from kernelgate.feedback.text import cut_notice, encoded_length, fair_shares, plain
from kernelgate.schemas.executions import CellError, Outcome, Variable
from kernelgate.schemas.messages import Message

REPLY_CHARS = 56_000
"""All text fields together, as escaped JSON. With the rest, a reply stays under 100,000."""
_MAX_DISPLAYS = 40
_VARIABLES: TypeAdapter[list[Variable]] = TypeAdapter(
    Annotated[list[Variable], Field(max_length=20)]
)
_NAMES: TypeAdapter[list[str]] = TypeAdapter(
    Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=20)]
)
_WARNINGS: TypeAdapter[list[str]] = TypeAdapter(
    Annotated[list[Annotated[str, Field(max_length=300)]], Field(max_length=5)]
)
SCRIPT = "kernelgate_script"
"""The message in which a kernel gives the JavaScript that draws its charts. No client gets it."""


class Text:
    """Keeps the head and the tail of a text of any length."""

    def __init__(self, text: str = "") -> None:
        self._head = self._tail = ""
        self._length = 0
        self.add(text)

    def add(self, text: str) -> None:
        self._length += len(text)
        room = REPLY_CHARS - len(self._head)
        self._head += text[:room]
        if len(text) > room:
            self._tail = (self._tail + text[room:][-REPLY_CHARS:])[-REPLY_CHARS:]

    def needs(self) -> int:
        return REPLY_CHARS + 1 if self._tail else encoded_length(self._head)

    def within(self, share: int) -> str:
        if self.needs() <= share:
            return self._head
        half = max(share - encoded_length(cut_notice(self._length)), 0) // 2
        head = _fitting(self._head, half)
        tail = _fitting((self._head + self._tail)[::-1], half)[::-1]
        return head + cut_notice(self._length - len(head) - len(tail)) + tail


def _fitting(text: str, encoded: int) -> str:
    text = text[:encoded]
    while (size := encoded_length(text)) > encoded:
        text = text[: len(text) * encoded // size]
    return text


@dataclass
class _Display:
    data: dict[str, Any]
    is_result: bool

    @cached_property
    def text(self) -> Text | None:
        """Made on demand, since most of a progress bar's updates are never read."""
        if self.is_result:
            return None
        if pages.image_of(self.data) and not displays.chart_of(self.data):
            return None
        return Text(text) if (text := displays.text_of(self.data)) else None


class Output:
    def __init__(self) -> None:
        self.streams = {"stdout": Text(), "stderr": Text()}
        self.cut = False
        self.scripts: dict[str, str] = {}
        self._warnings: list[str] = []
        self._result: _Display | None = None
        self._displays: dict[object, _Display] = {}
        self._variables: list[Variable] = []
        self._deleted: list[str] = []
        self._clear_before_next = False
        self._error: dict[str, Any] | None = None
        self._exit_code: int | None = None

    def add(self, message: Message) -> None:
        content = message.content
        if message.type == "execute_reply":
            # Our kernels add this field. Any kernel may, and any may get it wrong.
            with contextlib.suppress(ValidationError):
                self._variables = _VARIABLES.validate_python(content.get("variables", []))
                self._deleted = _NAMES.validate_python(content.get("deleted_variables", []))
            with contextlib.suppress(ValidationError):
                self._warnings = _WARNINGS.validate_python(content.get("warnings", []))
            code = content.get("exit_code")
            self._exit_code = code if type(code) is int and abs(code) < 2**31 else None
        if message.type == "stream":
            self.streams[content["name"]].add(content["text"])
        elif message.type == SCRIPT:
            name, source = content.get("name"), content.get("source")
            if name in displays.CHARTS.values() and isinstance(source, str):
                self.scripts[str(name)] = source
        elif message.type == "clear_output":
            self._clear_before_next = bool(content.get("wait"))
            if not self._clear_before_next:
                self._displays.clear()
        elif message.type in ("display_data", "update_display_data", "execute_result"):
            self._show(message)
        elif message.type == "error" or content.get("status") == "error":
            # The reply may know the line, and the iopub message the traceback.
            self._error = {**(self._error or {}), **{k: v for k, v in content.items() if v}}

    def summary(self, error: CellError | None = None) -> Outcome:
        """`error` replaces the name and message of the kernel's own."""
        raised = self._error or {}
        lines = raised.get("traceback")
        trace = "\n".join(map(str, lines)) if isinstance(lines, list) else ""
        trace = trace if len(trace) < 4 * REPLY_CHARS else trace[-4 * REPLY_CHARS :]
        message = error.message if error else str(raised.get("evalue", ""))
        shown = [display.text for display in self._displays.values() if display.text]
        value = (self._result and self._result.text) or Text()
        texts = [*self.streams.values(), value, Text(message), Text(plain(trace))]
        needs = [text.needs() for text in (*texts, *shown)]
        shares = fair_shares(needs, REPLY_CHARS)
        stdout, stderr, result, message, trace, *displayed = [
            text.within(share) for text, share in zip((*texts, *shown), shares, strict=True)
        ]
        if error or self._error is not None:
            line = raised.get("line")
            error = CellError(
                name=error.name if error else str(raised.get("ename", "Error"))[:200],
                message=message,
                line=line if type(line) is int and 0 < line < 2**31 else None,
                traceback=trace,
            )
        return Outcome(
            stdout=stdout,
            stderr=stderr,
            result=result if self._result else None,
            displays=displayed,
            variables=self._variables,
            deleted_variables=self._deleted,
            error=error,
            exit_code=self._exit_code,
            warnings=list(self._warnings),
            truncated=self.cut or shares != needs,
        )

    def add_streams(self, *printed: Mapping[str, str]) -> None:
        for texts in printed:
            for name, text in texts.items():
                self.streams[name].add(text)

    def take_streams(self) -> dict[str, str]:
        """What was printed so far, which is then forgotten."""
        taken = {name: text.within(REPLY_CHARS // 4) for name, text in self.streams.items()}
        self.streams = {name: Text() for name in self.streams}
        return {name: text for name, text in taken.items() if text}

    def has_files(self) -> bool:
        return any(pages.is_a_file(display.data) for display in self._displays.values())

    def files(self) -> list[pages.Shown]:
        """Decodes megabytes, so call it off the event loop."""
        return pages.files([display.data for display in self._displays.values()], self.scripts)

    def images(self) -> dict[str, bytes]:
        """Each image by a file name. Call it off the event loop too."""
        bundles = [d.data for d in self._displays.values() if pages.image_of(d.data)]
        return {file.name: file.content for file in pages.files(bundles, {})}

    def _show(self, message: Message) -> None:
        data, transient = message.content.get("data"), message.content.get("transient")
        if not isinstance(data, dict):
            return
        if self._clear_before_next:
            self._clear_before_next = False
            self._displays.clear()
        display = _Display(data, message.type == "execute_result")
        if display.is_result:
            self._result = _Display(_as_result(data), is_result=False)
        named = transient.get("display_id") if isinstance(transient, dict) else None
        name = str(named) if named else object()
        if name in self._displays or len(self._displays) < _MAX_DISPLAYS:
            self._displays[name] = display
        else:
            self.cut = True


def _as_result(data: dict[str, Any]) -> dict[str, Any]:
    """A result is its plain text, unless that says nothing."""
    if pages.image_of(data) or not pages.is_a_file(data):
        return {"text/plain": data.get("text/plain")}
    return data
