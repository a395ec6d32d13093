"""Takes secrets out of text before a model sees it.

It guards against accidents, such as a printed configuration. Code that wants to show a secret
can always encode it.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

from kernelgate.feedback import key_formats
from kernelgate.feedback.key_formats import Span
from kernelgate.feedback.render import render
from kernelgate.feedback.text import CUT_NOTICE, Stripped, cut_notice, plain
from kernelgate.schemas.executions import Execution
from kernelgate.schemas.tries import Attempt, Try

E = TypeVar("E", bound=Execution)

MARK = "[redacted]"

_MIN_FRAGMENT_CHARS = 8
"""A shorter piece of a named value is taken for chance, except beside one of our own cuts."""
_WORD_CHARS = 700
"""Enough for the longest key, or the signature of a web token."""
_WORD = re.compile(rf"\S{{0,{_WORD_CHARS}}}")
_ELLIPSIS = re.compile(r"\.{3,}|…")
_NOT_TEXT = frozenset(("id", "session_id", "queued_behind", "status", "kernel_state", "url"))


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        values = {secret.strip() for secret in secrets}
        self._values = sorted({form for value in values for form in _forms(value) if form})
        self._reach = max(map(len, self._values), default=0)

    def text(self, text: str) -> str:
        """Each secret becomes `MARK`, and a cut grows to take the words that it split."""
        text = self._widen_cuts(text)
        spans = list(self._spans(text))
        if plain(text) != text:
            stripped = Stripped(text)
            spans += [stripped.origin(*span) for span in self._spans(stripped.text)]
        parts, done = [], 0
        for start, end in sorted(spans):
            if start >= done:
                parts += [text[done:start], MARK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def execution(self, execution: E, limit: int, *, has_tools: bool = False) -> E:
        """Feedback is rendered afresh, since its cuts could have split a secret."""
        fields = self._within(execution.model_dump(exclude={"feedback", "attempts", "check"}))
        for variable in fields["variables"]:
            # The mark may be longer than what it replaced.
            variable |= {"name": variable["name"][:100], "type": variable["type"][:100]}
            variable["shape"] = variable["shape"] and variable["shape"][:60]
        if isinstance(execution, Try):
            fields["attempts"] = [self.execution(attempt, limit) for attempt in execution.attempts]
        elif isinstance(execution, Attempt) and execution.check:
            fields["check"] = self.execution(execution.check, limit)
        redacted = type(execution).model_validate(fields)
        redacted.feedback = render(redacted, limit, has_tools=has_tools)
        return redacted

    def _within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k in _NOT_TEXT else self._within(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self._within(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def _spans(self, text: str) -> Iterator[Span]:
        yield from key_formats.find(text)
        for value in self._values:
            start = text.find(value)
            while start >= 0:
                yield start, start + len(value)
                start = text.find(value, start + len(value))
        if not self._values:
            return
        # Output that is still arriving ends anywhere, and libraries abbreviate with dots.
        gaps = [(0, 0), *(dots.span() for dots in _ELLIPSIS.finditer(text))]
        for start, end in [*gaps, (len(text.rstrip()), len(text))]:
            if size := self._begun(text[max(start - self._reach, 0) : start], _MIN_FRAGMENT_CHARS):
                yield start - size, start
            if size := self._ended(text[end : end + self._reach], _MIN_FRAGMENT_CHARS):
                yield end, end + size

    def _widen_cuts(self, text: str) -> str:
        """The end of a key looks like any other word, so every split word goes."""
        pieces = CUT_NOTICE.split(text)
        for at in range(1, len(pieces), 2):
            head, count, tail = pieces[at - 1 : at + 2]
            before = max(_word(head[: -_WORD_CHARS - 1 : -1]), self._begun(head, 1))
            after = max(_word(tail), self._ended(tail, 1))
            notice = cut_notice(int(count.replace(",", "")) + before + after)
            pieces[at - 1 : at + 2] = head[: len(head) - before], notice, tail[after:]
        return "".join(pieces)

    def _begun(self, text: str, least: int) -> int:
        """The length of the longest beginning of a named value that `text` ends with."""
        backwards = text[: -self._reach - 1 : -1]
        return max((_overlap(value[::-1], backwards, least) for value in self._values), default=0)

    def _ended(self, text: str, least: int) -> int:
        """The length of the longest end of a named value that `text` begins with."""
        return max((_overlap(value, text, least) for value in self._values), default=0)


def _forms(value: str) -> set[str]:
    """As it is, and as string literals and addresses spell it."""
    raw = value.encode(errors="replace")
    literals = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
    return {value, plain(value), quote(raw, safe=""), *(literal[1:-1] for literal in literals)}


def _word(text: str) -> int:
    found = _WORD.match(text)
    return found.end() if found else 0


def _overlap(first: str, second: str, least: int) -> int:
    """The most characters, `least` or more, that end `first` and begin `second`."""
    start = first.find(second[:least]) if len(second) >= least else -1
    while start >= 0 and not second.startswith(first[start:]):
        start = first.find(second[:least], start + 1)
    return len(first) - start if start >= 0 else 0
