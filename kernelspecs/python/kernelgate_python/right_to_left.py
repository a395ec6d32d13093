"""Makes ReportLab put shaped Arabic and Hebrew in reading order.

With `shaping`, it joins the letters of each word but sets a paragraph's words from left to right,
and reverses the digits of a string that was given no `direction`.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from kernelgate_python.imports import after_import


def install() -> None:
    after_import("reportlab.pdfgen.canvas", _adjust_strings)
    after_import("reportlab.platypus.paragraph", _adjust_paragraphs)


def _direction(text: str) -> str | None:
    """Returns the direction of the first letter. The private characters from shaping are none."""
    letters = (unicodedata.bidirectional(each) for each in text if each.isalpha())
    return {"L": "LTR", "R": "RTL", "AL": "RTL"}.get(next(letters, ""))


def _adjust_strings(canvas: Any) -> None:
    if not (lay_out := getattr(canvas, "bidiShapedText", None)):
        return

    def lay_out_in_own_direction(text: Any, direction: str | None = None, **options: Any) -> Any:
        words = (
            [*filter(None, map(_direction, str(text).split()))] if options.get("shaping") else []
        )
        if "RTL" in words:
            direction = direction or words[0]
            # ReportLab shuffles shaped words of both directions. FriBidi joins Arabic letters too.
            options["shaping"] = "LTR" not in words
        return lay_out(text, direction, **options)

    canvas.bidiShapedText = lay_out_in_own_direction


def _adjust_paragraphs(module: Any) -> None:
    break_lines = module.Paragraph.breakLines

    @functools.wraps(break_lines)
    def break_in_reading_order(paragraph: Any, width: Any) -> Any:
        broken, style = break_lines(paragraph, width), paragraph.style
        if broken.kind != 1 or not getattr(style, "shaping", False):
            return broken
        text = "".join(getattr(each, "text", "") for line in broken.lines for each in line.words)
        if style.wordWrap == "RTL" or (not style.wordWrap and _direction(text) == "RTL"):
            for line in broken.lines:
                pieces = [piece for fragment in line.words for piece in _split(fragment)]
                # ReportLab itself reverses the fragments of a paragraph that is marked as RTL.
                line.words = pieces if style.wordWrap else pieces[::-1]
        return broken

    module.Paragraph.breakLines = break_in_reading_order


def _split(fragment: Any) -> Iterator[Any]:
    """Yields a fragment for each word and space, but keeps left-to-right words together."""
    text = getattr(fragment, "text", "")
    cuts = {0, len(text)}
    words = [match.span() for match in re.finditer("[^ ]+", text)]
    for is_ltr, group in itertools.groupby(words, lambda w: _direction(text[slice(*w)]) == "LTR"):
        edges = [edge for span in group for edge in span]
        cuts.update((edges[0], edges[-1]) if is_ltr else edges)
    if len(cuts) <= 2:
        yield fragment
    else:
        for start, end in itertools.pairwise(sorted(cuts)):
            yield fragment.clone(text=text[start:end])
