"""The files that stand for what a cell displayed. Every call here may handle megabytes."""

import binascii
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kernelgate.feedback import displays

_IMAGES = {
    "image/png": "png",
    "image/jpeg": "jpg",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/svg+xml": "svg",
}
_ENCODED = ("png", "jpg", "gif", "webp", "pdf")
_START = b'<!doctype html>\n<meta charset="utf-8">\n'
_CHART_START = _START + (
    b"<title>Chart</title>\n"
    b'<body style="margin: 0"><div id="chart" style="width: 100%; height: 100vh"></div>\n<script>'
)
_DRAW = {
    "plotly": "Plotly.newPlot('chart', {...spec, config: {responsive: true, ...spec.config}})",
    "vega": "vegaEmbed('#chart', spec, {actions: {editor: false}})",
}


class DisplayFile(NamedTuple):
    """An image, chart or document that a cell displayed."""

    name: str
    content: bytes
    library: str | None = None
    """A chart's library. Its page is `script_part` of that library, and then `content`."""


def image_of(data: Mapping[str, Any]) -> tuple[str, str] | None:
    """Returns the extension and the encoded data of a bundle's image, if it has one."""
    found = ((extension, data.get(kind)) for kind, extension in _IMAGES.items())
    return next(((e, value) for e, value in found if isinstance(value, str)), None)


def is_a_file(data: Mapping[str, Any]) -> bool:
    return bool(image_of(data) or displays.chart_of(data) or displays.document_of(data))


def files(bundles: Iterable[Mapping[str, Any]], scripts: Mapping[str, str]) -> list[DisplayFile]:
    """Returns a numbered file for each bundle that is one. `scripts` has charts' libraries."""
    counts = {"image": 0, "chart": 0, "display": 0}
    found: list[DisplayFile] = []
    for data in bundles:
        try:
            shown = _file(data, scripts)
        except ValueError:
            continue
        if shown:
            stem, _, extension = shown.name.partition(".")
            counts[stem] += 1
            found.append(shown._replace(name=f"{stem}-{counts[stem]}.{extension}"))
    return found


def script_part(source: str) -> bytes:
    """Returns the start of a chart's page, which holds its library and is stored only once."""
    return _CHART_START + _bytes(re.sub(r"</(?=script)", r"<\\/", source, flags=re.I))


def _file(data: Mapping[str, Any], scripts: Mapping[str, str]) -> DisplayFile | None:
    """Returns the bundle as a chart, an image or a document, with a name that has no number yet."""
    chart, image = displays.chart_of(data), image_of(data)
    if chart and chart[0] in scripts:
        library, spec = chart
        # Parsed as JSON, in which no key is special, and with no `<` to end the element.
        literal = json.dumps(json.dumps(spec)).replace("<", "\\u003c")
        draw = f"const spec = JSON.parse({literal});\n{_DRAW[library]}"
        return DisplayFile(
            "chart.html", _bytes(f"</script>\n<script>{{{draw}}}</script>\n"), library
        )
    if image:
        return DisplayFile(f"image.{image[0]}", _decoded(*image))
    if chart:
        return DisplayFile("chart.json", _bytes(json.dumps(chart[1])))
    if document := displays.document_of(data):
        extension, value = displays.DOCUMENTS[document[0]], document[1]
        content = _decoded(extension, json.dumps(value) if extension == "json" else value)
        whole = content.lstrip()[:9].lower() == b"<!doctype"
        start = _START if extension == "html" and not whole else b""
        return DisplayFile(f"display.{extension}", start + content)
    return None


def _decoded(extension: str, value: str) -> bytes:
    return binascii.a2b_base64(value) if extension in _ENCODED else _bytes(value)


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
