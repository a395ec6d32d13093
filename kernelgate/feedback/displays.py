"""Turns a MIME bundle into text for a model."""

import html
import json
import re
from collections.abc import Mapping
from typing import Any

from kernelgate.feedback.text import cut_notice

CHARTS = {"application/vnd.plotly.v": "plotly", "application/vnd.vega": "vega"}
"""The library that draws a chart, by the prefix of the chart's MIME type."""
DOCUMENTS = {
    "text/markdown": "md",
    "text/html": "html",
    "text/latex": "tex",
    "application/json": "json",
    "application/pdf": "pdf",
    "application/javascript": "js",
}

_READ_CHARS = 1 << 20
_MARKUP_CHARS = 100_000
_PLACEHOLDER = re.compile(r"<[\w.<>]{1,200}(?: object)?(?: at 0x[0-9a-f]+)?>")
_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1\s*>|\Z)", re.I | re.S)
_PREFORMATTED = re.compile(r"(<pre\b.*?(?:</pre>|\Z))", re.I | re.S)
_NEXT_CELL = re.compile(r"</t[dh]> ?(?=<t[dh]\b)", re.I)
_BREAK = re.compile(r" ?</?(?:br|p|div|tr|li|h[1-6]|table|pre|hr|dt|dd|caption)\b[^<>]*> ?", re.I)
_TAG = re.compile(r"<[/!a-zA-Z][^<>]*>")


def chart_of(data: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Returns the library and the specification of the bundle's chart, if it has one."""
    for kind, value in data.items():
        for start, library in CHARTS.items():
            if kind.startswith(start) and isinstance(value, dict):
                return library, value
    return None


def document_of(data: Mapping[str, Any]) -> tuple[str, Any] | None:
    """Returns the MIME type and content of the bundle's document, if it has one.

    It returns None if the plain text is a full substitute, as that of a table is.
    """
    plain = data.get("text/plain")
    for kind in DOCUMENTS:
        value = data.get(kind)
        if isinstance(value, str) or (kind == "application/json" and value is not None):
            says_nothing = not isinstance(plain, str) or _PLACEHOLDER.fullmatch(plain)
            return (kind, value) if says_nothing or plain == value else None
    return None


def text_of(data: Mapping[str, Any]) -> str:
    if chart := chart_of(data):
        return _describe_chart(*chart)
    kind, value = document_of(data) or ("", data.get("text/markdown") or data.get("text/plain"))
    if kind == "text/html":
        return _visible(str(value)) or "[HTML with no text]"
    if kind == "application/json":
        return json.dumps(value, ensure_ascii=False)
    if kind == "application/pdf":
        return "[PDF]"
    return value if isinstance(value, str) else ""


def _describe_chart(library: str, spec: dict[str, Any]) -> str:
    layout = spec.get("layout")
    title = (layout if library == "plotly" and isinstance(layout, dict) else spec).get("title")
    title = title.get("text") if isinstance(title, dict) else title
    name = "Plotly" if library == "plotly" else "Vega"
    return f"[{name} chart: {title}]" if isinstance(title, str) else f"[{name} chart]"


def _visible(markup: str) -> str:
    """Returns the text of HTML. Its patterns take linear time, since it runs on the event loop."""
    shown = _HIDDEN.sub("", markup[:_READ_CHARS])
    unread = max(len(markup) - _READ_CHARS, 0) + max(len(shown) - _MARKUP_CHARS, 0)
    parts = _PREFORMATTED.split(shown[:_MARKUP_CHARS])
    parts[::2] = [re.sub(r"\s+", " ", part) for part in parts[::2]]
    text = _TAG.sub("", _BREAK.sub("\n", _NEXT_CELL.sub(" | ", "".join(parts))))
    lines = [line.rstrip() for line in html.unescape(text).split("\n") if line.strip()]
    return "\n".join(lines).lstrip() + (cut_notice(unread) if unread else "")
