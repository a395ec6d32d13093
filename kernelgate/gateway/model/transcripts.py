"""All that a cell printed, showed and raised, as one redacted text."""

import asyncio

from cachetools import LRUCache

from kernelgate.fairness import FairQueue
from kernelgate.feedback import displays
from kernelgate.feedback.redact import Redactor
from kernelgate.feedback.text import plain
from kernelgate.gateway.model.context import ToolContext
from kernelgate.schemas.executions import UNFINISHED, Execution
from kernelgate.schemas.messages import Message

_KEPT = 4
_SECTION_CHARS = 5 << 20
"""More than a cell's streams can hold, so only a flood of displays is cut here."""
_SECTIONS = ("stdout", "stderr", "displayed", "result", "error")


class Transcripts:
    """Builds transcripts, and caches a few so that each page does not redact megabytes again."""

    def __init__(self) -> None:
        self._recent = LRUCache[str, str](_KEPT)
        self._slots = FairQueue(2)

    async def get(self, context: ToolContext, execution: Execution) -> str:
        """Returns the transcript of an execution that the service has shown to this caller."""
        text = self._recent.get(execution.id)
        if text is None:
            async with self._slots.hold(context.caller.key_id):
                sections = await _collect(context, execution)
                text = await asyncio.to_thread(_joined, sections, context.redactor)
        if execution.status not in UNFINISHED:
            self._recent[execution.id] = text
        return text


async def _collect(context: ToolContext, execution: Execution) -> dict[str, list[str]]:
    """Gathers the texts by section, so that the other stream's text cannot split a secret."""
    sections: dict[str, list[str]] = {name: [] for name in _SECTIONS}
    room = dict.fromkeys(_SECTIONS, _SECTION_CHARS)
    after = 0
    while events := await context.service.history.outputs(context.caller, execution.id, after):
        after = events[-1].seq
        for name, text in filter(None, (_text(event.message) for event in events)):
            if room[name] > 0:
                fits = len(text) < room[name]
                sections[name].append(text if fits else f"{text[: room[name]]}…\n[cut]\n")
                room[name] -= len(text)
    return sections


def _text(message: Message) -> tuple[str, str] | None:
    """Returns the section and the text of a message, if it has any."""
    content = message.content
    if message.type == "stream":
        return content["name"], content["text"]
    if message.type == "error":
        trace = content.get("traceback")
        summary = f"{content.get('ename')}: {content.get('evalue')}"
        lines = trace if isinstance(trace, list) and trace else [summary]
        return "error", "".join(f"{line}\n" for line in lines)
    data = content.get("data")
    is_shown = message.type in ("display_data", "execute_result")
    if is_shown and isinstance(data, dict) and (text := displays.text_of(data)):
        return "result" if message.type == "execute_result" else "displayed", f"{text}\n"
    return None


def _joined(sections: dict[str, list[str]], redactor: Redactor) -> str:
    whole = ""
    for name, pieces in sections.items():
        if text := plain("".join(pieces).replace("\r\n", "\n").replace("\r", "\n")):
            if name != "stdout":
                whole += f"[{name}]\n" if whole[-1:] in "\n" else f"\n[{name}]\n"
            whole += redactor.text(text)
    return whole
