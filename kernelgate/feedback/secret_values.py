"""Finds known secret values in text, in their usual encodings, and their fragments beside a cut."""

import base64
import bisect
import html
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from kernelgate.feedback.key_formats import Span
from kernelgate.feedback.text import PlainText, plain

MARK = "[redacted]"

MIN_FRAGMENT_CHARS = 8
"""A shorter fragment of a value counts as a coincidence, except beside one of our own cuts."""
_MIN_LINE_CHARS = 16
_MIN_ENCODED_CHARS = 6
_HEAD_CHARS = 3
_ELLIPSIS = re.compile(r"\.{3,}|…")


class SecretValues:
    """Searches text for a set of secret values, each in all of its usual spellings.

    The time that a search takes grows with the text, and not with the number of values.
    """

    def __init__(self, values: Iterable[str]) -> None:
        self.values = frozenset(values)
        forms = {_encodable(form) for value in self.values for form in _forms(value) if form}
        self._forwards = _SpellingIndex(forms)
        self._backwards = _SpellingIndex(form[::-1] for form in forms)

    def __bool__(self) -> bool:
        return self.max_chars > 0

    @property
    def max_chars(self) -> int:
        """The length of the longest spelling."""
        return self._forwards.max_chars

    def hide(self, text: str) -> str:
        """Returns the text with each whole value replaced by `MARK`."""
        return marked(text, self.spans(text))

    def hide_in_full(self, text: str) -> str:
        """Hides values as `hide` does, even if they have colour codes inside or are abbreviated."""
        spans = [*self.spans(text), *self.fragments(text)]
        if "\x1b" in text:
            stripped = PlainText(text)
            spans += [stripped.origin(*span) for span in self.spans(stripped.text)]
        return marked(text, spans)

    def hide_within(self, value: Any) -> Any:
        """Returns a JSON value with the secrets hidden in every string, keys included."""
        if isinstance(value, dict):
            return {self.hide(key): self.hide_within(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_within(item) for item in value]
        return self.hide_in_full(value) if isinstance(value, str) else value

    def spans(self, text: str) -> list[Span]:
        """Returns the spans of whole values. Searching from both ends covers two that overlap."""
        text = _encodable(text) if self else ""
        if found := self._forwards.find(text):
            size = len(text)
            found += [(size - end, size - start) for start, end in self._backwards.find(text[::-1])]
        return found

    def fragments(self, text: str) -> Iterator[Span]:
        """Yields the spans of parts of values, at the ends of the text and beside an ellipsis.

        Output that is still arriving ends anywhere, and libraries abbreviate with dots.
        """
        if not self:
            return
        end = len(text.rstrip())
        dots = [edge for gap in _ELLIPSIS.finditer(text, 0, end) for edge in gap.span()]
        edges = [0, *dots, end]
        for start, stop in {(0, end), *zip(edges[::2], edges[1::2], strict=True)}:
            if size := self.suffix_at_start(text[start:stop], MIN_FRAGMENT_CHARS):
                yield start, start + size
            if size := self.prefix_at_end(text[start:stop], MIN_FRAGMENT_CHARS):
                yield stop - size, stop

    def prefix_at_end(self, text: str, least: int) -> int:
        """Returns the length of the longest prefix of a value that `text` ends with, or 0."""
        return self._forwards.prefix_at_end(text, least)

    def suffix_at_start(self, text: str, least: int) -> int:
        """Returns the length of the longest suffix of a value that `text` begins with, or 0."""
        return self._backwards.prefix_at_end(text[: self._backwards.max_chars][::-1], least)


def marked(text: str, spans: Iterable[Span]) -> str:
    """Returns the text with each span, or group of overlapping spans, replaced by `MARK`."""
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MARK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


class _SpellingIndex:
    """Finds any of a set of strings in a text, or the prefix of one at the text's end."""

    def __init__(self, forms: Iterable[str]) -> None:
        self._forms = sorted(forms)
        self.max_chars = max(map(len, self._forms), default=0)
        self._heads = {form[: size + 1] for form in self._forms for size in range(_HEAD_CHARS)}
        self._automaton = AhoCorasick(
            self._forms,
            matchkind=MatchKind.LeftmostLongest,
            store_patterns=False,
            implementation=Implementation.ContiguousNFA,
        )

    def find(self, text: str) -> list[Span]:
        return [(start, end) for _, start, end in self._automaton.find_matches_as_indexes(text)]

    def prefix_at_end(self, text: str, least: int) -> int:
        for start in range(max(len(text) - self.max_chars, 0), len(text) - least + 1):
            if text[start : start + _HEAD_CHARS] in self._heads:
                rest = text[start:]
                at = bisect.bisect_left(self._forms, rest)
                if at < len(self._forms) and self._forms[at].startswith(rest):
                    return len(rest)
        return 0


def _encodable(text: str) -> str:
    """Returns the text with each lone surrogate as one question mark, so that offsets hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _forms(given: str) -> Iterator[str]:
    """Yields the value as it is, and as string literals, URLs, markup and encodings spell it."""
    value = given.strip()
    raw, as_json = value.encode(errors="replace"), json.dumps(value)[1:-1]
    yield from _with_its_lines(value)
    yield from (plain(value), html.escape(value), html.escape(value, quote=False))
    yield from (as_json, json.dumps(as_json)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
    # Beside a double quote, `repr` escapes the single ones.
    yield from (repr(value)[1:-1], repr(f'"{value}')[2:-1], ascii(value)[1:-1])
    yield from (repr(raw)[2:-1], repr(as_json)[1:-1])
    yield from (as_json.replace("/", "\\/"), value.replace("'", "'\\''"))
    yield from (quote(raw, safe=safe) for safe in ("", "/", "!'()*"))
    yield quote_plus(raw)
    yield from (form for form in (raw.hex(), *_base64(raw)) if len(form) >= _MIN_ENCODED_CHARS)


def _base64(raw: bytes) -> Iterator[str]:
    """Yields the value in base64, at each of the three alignments that it can have in other data.

    Characters at its edges depend on the neighbouring bytes, and are left out.
    """
    whole = base64.b64encode(raw).decode()
    forms = [whole]
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + raw).decode()
        forms.append(encoded[-(-shift * 4 // 3) : (shift + len(raw)) * 4 // 3])
    yield from forms
    yield from (form.replace("+", "-").replace("/", "_") for form in forms)
    for width in (64, 76):
        yield from _with_its_lines("\n".join(textwrap.wrap(forms[1], width)))


def _with_its_lines(text: str) -> Iterator[str]:
    """Yields the text and each of its long lines, since tools indent and number lines."""
    yield text
    yield from (line for raw in text.splitlines() if len(line := raw.strip()) >= _MIN_LINE_CHARS)


NO_SECRETS = SecretValues(())
