"""Sums up a cell's messages as the bounded fields of its execution."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from kernelgate.executions import pages
from kernelgate.feedback import displays
from kernelgate.feedback.text import cut_notice, encoded_length, fair_shares, fit_encoded, plain
from kernelgate.schemas.executions import CellError, Outcome, Variable
from kernelgate.schemas.messages import Message

REPLY_CHARS = 56_000
"""The size of all text fields together, as escaped JSON. A whole reply stays under 100,000."""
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


class BoundedText:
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

    def needed_chars(self) -> int:
        """Returns the text's size as escaped JSON, or more than a reply holds if it was cut."""
        return REPLY_CHARS + 1 if self._tail else encoded_length(self._head)

    def within(self, share: int) -> str:
        """Returns the text, with its middle cut out if it needs more than that share."""
        if self.needed_chars() <= share:
            return self._head
        half = max(share - encoded_length(cut_notice(self._length)), 0) // 2
        head = fit_encoded(self._head, half)
        tail = fit_encoded((self._head + self._tail)[::-1], half)[::-1]
        return head + cut_notice(self._length - len(head) - len(tail)) + tail


@dataclass
class _Display:
    """The MIME bundle of one display or result."""

    data: dict[str, Any]
    is_result: bool

    @cached_property
    def text(self) -> BoundedText | None:
        """The display's text. It is made on demand, since most progress updates are never read."""
        if self.is_result:
            return None
        if pages.image_of(self.data) and not displays.chart_of(self.data):
            return None
        return BoundedText(text) if (text := displays.text_of(self.data)) else None


class Output:
    """Gathers the messages of one cell as a notebook would show them, in bounded memory."""

    def __init__(self) -> None:
        self.streams = {"stdout": BoundedText(), "stderr": BoundedText()}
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
        """Returns the output so far. `error` replaces the name and message of the kernel's."""
        raised = self._error or {}
        lines = raised.get("traceback")
        trace = "\n".join(map(str, lines)) if isinstance(lines, list) else ""
        trace = trace if len(trace) < 4 * REPLY_CHARS else trace[-4 * REPLY_CHARS :]
        message = error.message if error else str(raised.get("evalue", ""))
        shown = [display.text for display in self._displays.values() if display.text]
        value = (self._result and self._result.text) or BoundedText()
        texts = [*self.streams.values(), value, BoundedText(message), BoundedText(plain(trace))]
        needed_chars = [text.needed_chars() for text in (*texts, *shown)]
        shares = fair_shares(needed_chars, REPLY_CHARS)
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
            truncated=self.cut or shares != needed_chars,
        )

    def add_streams(self, *printed: Mapping[str, str]) -> None:
        for texts in printed:
            for name, text in texts.items():
                self.streams[name].add(text)

    def take_streams(self) -> dict[str, str]:
        """Returns what was printed so far, and forgets it."""
        taken = {name: text.within(REPLY_CHARS // 4) for name, text in self.streams.items()}
        self.streams = {name: BoundedText() for name in self.streams}
        return {name: text for name, text in taken.items() if text}

    def has_files(self) -> bool:
        return any(pages.is_a_file(display.data) for display in self._displays.values())

    def files(self) -> list[pages.DisplayFile]:
        """Returns what was displayed as files. It decodes megabytes, so call it in a thread."""
        return pages.files([display.data for display in self._displays.values()], self.scripts)

    def images(self) -> dict[str, bytes]:
        """Returns each displayed image by a file name. Call it in a thread."""
        bundles = [d.data for d in self._displays.values() if pages.image_of(d.data)]
        return {file.name: file.content for file in pages.files(bundles, {})}

    def _show(self, message: Message) -> None:
        """Adds or updates a display. Beyond `_MAX_DISPLAYS`, a new one is dropped."""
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
    """Returns only a result's plain text, unless the result is a chart or a document."""
    if pages.image_of(data) or not pages.is_a_file(data):
        return {"text/plain": data.get("text/plain")}
    return data
