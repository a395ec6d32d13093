"""Cleans terminal output, and cuts text to a size."""

import bisect
import itertools
import json
import re

CUT_NOTICE = re.compile(r"\n\[… (\d[\d,]{0,24}) characters cut …\]\n")

_ESCAPE_CODE = r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[()][0-B]|[78=>Mc])"
_UNPRINTED = re.compile(rf"{_ESCAPE_CODE}|[\x00-\x08\x0b-\x1f\x7f]")
_LINE_START = re.compile(r"\x1b\[[01]?G")
_BAR = re.compile(r"%\|[^|\n]{3,200}+\||\[[=#█][=#█>.░ -]{7,200}+\]|━{8}")
_COUNTER = re.compile(r"(?<![\d.])\d[\d.]*+ ?(?:%|/ ?\d)")
_LONGEST_BLOCK = 4


def plain(text: str) -> str:
    """Returns the text without colours and other control codes."""
    return _UNPRINTED.sub("", text)


class PlainText:
    """The result of `plain`, which can map its spans back to the original text."""

    def __init__(self, original: str) -> None:
        self.text = plain(original)
        self._removed_at, self._removed = [0], [0]
        for code in _UNPRINTED.finditer(original):
            self._removed_at.append(code.start() - self._removed[-1])
            self._removed.append(self._removed[-1] + len(code[0]))

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """Returns where a span of the plain text lies in the original."""
        first, last = (bisect.bisect(self._removed_at, at) - 1 for at in (start, end - 1))
        return start + self._removed[first], end + self._removed[last]


def readable(text: str) -> str:
    """Returns `plain` text, with progress bars in their last state and repeated lines counted."""
    text = _LINE_START.sub("\r", text)
    if "\r" in text:
        text = "\n".join(map(_last_drawn, text.split("\n")))
    text = plain(text)
    lines = text.split("\n")
    if _BAR.search(text):
        lines = _without_progress(lines)
    return "\n".join(lines if len(set(lines)) == len(lines) else _without_repeats(lines))


def _last_drawn(line: str) -> str:
    return next((drawn for drawn in reversed(line.split("\r")) if plain(drawn).strip()), "")


def _without_progress(lines: list[str]) -> list[str]:
    """Collapses progress bars that were printed as a new line for each update."""
    kept: list[str] = []
    for label, group in itertools.groupby(lines, _bar_label):
        run = list(group)
        if label is not None and len(run) > 3:
            run = [f"[… {len(run) - 1:,} progress updates …]", run[-1]]
        kept += run
    return kept


def _bar_label(line: str) -> str | None:
    """Returns the text before a progress bar. A bar chart's rows differ in it, and so are kept."""
    if (bar := _BAR.search(line)) and (counter := _COUNTER.search(line)):
        return line[: min(bar.start(), counter.start())].strip()
    return None


def _without_repeats(lines: list[str]) -> list[str]:
    kept, at = [], 0
    while at < len(lines):
        size, times, notice = _repeat(lines, at)
        kept += lines[at : at + size] + notice
        at += size * times
    return kept


def _repeat(lines: list[str], at: int) -> tuple[int, int, list[str]]:
    """Returns the size of the block of lines at `at`, its count, and a notice for the repeats.

    A few short lines are clearer as they are, and count as no repeat.
    """
    if lines[at] in lines[at + 1 : at + 1 + _LONGEST_BLOCK]:
        for size in range(1, _LONGEST_BLOCK + 1):
            block, times = lines[at : at + size], 1
            while lines[at + size * times : at + size * (times + 1)] == block:
                times += 1
            if times > 2 and (times - 1) * (sum(map(len, block)) + size) > 80:
                what = "line" if size == 1 else f"{size} lines"
                return size, times, [f"[… the {what} above {times - 1:,} more times …]"]
    return 1, 1, []


def encoded_length(text: str) -> int:
    """Returns the text's length as JSON, with every character beyond ASCII escaped."""
    return len(json.dumps(text)) - 2


def cut_notice(characters: int) -> str:
    return f"\n[… {characters:,} characters cut …]\n"


def shorten(text: str, limit: int) -> str:
    """Returns the head and the tail of a text that is too long, with a notice between them."""
    if len(text) <= limit:
        return text
    half = max(limit - len(cut_notice(len(text))), 0) // 2
    return text[:half] + cut_notice(len(text) - 2 * half) + text[len(text) - half :]


def excerpt(text: str, limit: int) -> str:
    """Shortens text as `shorten` does, but at nearby line ends, and counting earlier cuts too."""
    if len(text) <= limit:
        return text
    half = (limit - len(cut_notice(10**12))) // 2
    if half < 10:
        return clip(text, limit)
    near = half // 4
    end = text.rfind("\n", half - near, half + 1)
    start = text.find("\n", len(text) - half - 1, len(text) - half + near) + 1
    end, start = end if end > 0 else half, start or len(text) - half
    earlier = CUT_NOTICE.finditer(text, end, start)
    cut = start - end + sum(int(n[1].replace(",", "")) - len(n[0]) for n in earlier)
    return text[:end] + cut_notice(min(cut, 10**12)) + text[start:]


def clip(text: str, limit: int) -> str:
    """Returns the head of a text that is too long, with an ellipsis."""
    return text if len(text) <= limit else f"{text[: max(limit - 1, 0)]}…"[:limit]


def fair_shares(sizes: list[int], total: int) -> list[int]:
    """Divides `total` so that the small get all they need and the large split the rest."""
    shares = [0] * len(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], total // (len(sizes) - done))
        total -= shares[index]
    return shares


class CharBudget:
    """Hands out a limited number of characters to lines. Ask for the most important first."""

    def __init__(self, characters: int) -> None:
        self.left = characters

    def grant(self, text: str, most: int) -> str:
        """Returns the text clipped to `most` and to what is left, and deducts it and a newline."""
        text = clip(text, max(min(most, self.left - 1), 0))
        self.left -= len(text) + bool(text)
        return text

    def share(self, texts: list[str], most: int) -> list[str]:
        """Grants lines of equal importance, dividing `most` fairly among them."""
        needs = [len(text) + bool(text) for text in texts]
        shares = fair_shares(needs, max(min(most, self.left), 0))
        return [self.grant(text, share - 1) for text, share in zip(texts, shares, strict=True)]


def fit_encoded(text: str, limit: int) -> str:
    """Returns a start of the text whose `encoded_length` is at most `limit`."""
    text = text[:limit]
    while (size := encoded_length(text)) > limit:
        text = text[: len(text) * limit // size]
    return text
