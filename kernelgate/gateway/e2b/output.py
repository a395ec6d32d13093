"""Turns a cell's Jupyter messages into the lines that E2B's code interpreter sends."""

import time
from collections.abc import Iterator
from typing import Any

from kernelgate.feedback.parts import describe_change
from kernelgate.feedback.text import plain
from kernelgate.schemas.executions import Execution, StateChange
from kernelgate.schemas.messages import Message

Line = dict[str, Any]

_TEXTS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}
_VALUES = {"application/json": "json", "e2b/json": "json", "e2b/data": "data", "e2b/chart": "chart"}


class OutputTranslator:
    """Translates the events of one cell, and notes whether it has ended or was stopped."""

    def __init__(self, request_id: str) -> None:
        self.done = False
        self.stopped = False
        self._request_id = request_id
        self._error: dict[str, Any] = {}
        self._announced: StateChange | None = None

    def translate(self, message: Message) -> Iterator[Line]:
        content, mine = message.content, message.parent_id == self._request_id
        if message.type == "stream":
            yield _printed(content["name"], content["text"])
        elif message.type in ("display_data", "update_display_data", "execute_result"):
            if isinstance(data := content.get("data"), dict) and data:
                yield _result(data, is_main=mine and message.type == "execute_result")
        elif message.type == "execute_input" and mine:
            yield {
                "type": "number_of_executions",
                "execution_count": content.get("execution_count"),
            }
        elif message.type == "error" and mine:
            self._error = content
        elif message.channel == "service" and message.type == "state_changed":
            self._announced = StateChange.model_validate(content)
            yield _notice(content["message"])
        elif message.channel == "service" and message.type == "execution_done":
            self.done = True
            yield from self._final_lines(Execution.model_validate(content))

    def _final_lines(self, cell: Execution) -> Iterator[Line]:
        """Yields the server's notices, and the error of a cell that failed.

        The error's name is the server's, which may be a limit or a crash. Its text is the kernel's
        where the names agree, since that is not shortened.
        """
        self.stopped = cell.status == "interrupted"
        change = cell.state_change
        if change and not change.restarted and change != self._announced:
            yield _notice(describe_change(change))
        yield from map(_notice, cell.warnings)
        if cell.status == "ok":
            return
        name = cell.error.name if cell.error else cell.status
        value = cell.error.message if cell.error else ""
        if self._error.get("ename") == name:
            value = str(self._error.get("evalue", value))
        lines = self._error.get("traceback")
        trace = plain("\n".join(map(str, lines))) if isinstance(lines, list) else ""
        yield {"type": "error", "name": name, "value": value, "traceback": trace}


def _printed(name: str, text: str) -> Line:
    return {"type": name, "text": text, "timestamp": time.time_ns()}


def _notice(text: str) -> Line:
    """Returns a line of stderr, since E2B has no other place for what the server says."""
    return _printed("stderr", f"[kernelgate] {text}\n")


def _result(bundle: dict[str, Any], *, is_main: bool) -> Line:
    line: Line = {"type": "result", "is_main_result": is_main, "extra": {}}
    for kind, value in bundle.items():
        if kind in _TEXTS and isinstance(value, str):
            line[_TEXTS[kind]] = value
        elif kind in _VALUES and isinstance(value, dict | list):
            line[_VALUES[kind]] = value
        else:
            line["extra"][kind] = value
    # E2B gives a string without the quotes that `repr` puts around it.
    text = line.get("text", "")
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        line["text"] = text[1:-1]
    return line
