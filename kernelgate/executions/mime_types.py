"""A file's type by its extension alone, from a table that does not vary with the host."""

import mimetypes

_OFFICE = "application/vnd.openxmlformats-officedocument"
_OPEN_DOCUMENT = "application/vnd.oasis.opendocument"
_PLAIN = ".c .cfg .cpp .go .h .hpp .ini .java .log .r .rs .ts .tsx"

# Python's own table, without the host's files. What its releases disagree on is set here.
_TYPES = {
    **mimetypes.MimeTypes().types_map[True],
    **dict.fromkeys(_PLAIN.split(), "text/plain"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "text/javascript"),
    **dict.fromkeys((".yaml", ".yml"), "application/yaml"),
    **dict.fromkeys((".jsonl", ".ndjson"), "application/x-ndjson"),
    **dict.fromkeys((".gz", ".tgz"), "application/gzip"),
    **dict.fromkeys((".sqlite", ".sqlite3"), "application/vnd.sqlite3"),
    **dict.fromkeys((".arrow", ".feather"), "application/vnd.apache.arrow.file"),
    **dict.fromkeys((".diff", ".patch"), "text/x-diff"),
    **dict.fromkeys((".md", ".markdown"), "text/markdown"),
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".dotx": f"{_OFFICE}.wordprocessingml.template",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".potx": f"{_OFFICE}.presentationml.template",
    ".ppsx": f"{_OFFICE}.presentationml.slideshow",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".xltx": f"{_OFFICE}.spreadsheetml.template",
    ".docm": "application/vnd.ms-word.document.macroEnabled.12",
    ".pptm": "application/vnd.ms-powerpoint.presentation.macroEnabled.12",
    ".xlsm": "application/vnd.ms-excel.sheet.macroEnabled.12",
    ".odp": f"{_OPEN_DOCUMENT}.presentation",
    ".ods": f"{_OPEN_DOCUMENT}.spreadsheet",
    ".odt": f"{_OPEN_DOCUMENT}.text",
    ".7z": "application/x-7z-compressed",
    ".avif": "image/avif",
    ".bmp": "image/bmp",
    ".bz2": "application/x-bzip2",
    ".epub": "application/epub+zip",
    ".flac": "audio/flac",
    ".geojson": "application/geo+json",
    ".ics": "text/calendar",
    ".ipynb": "application/x-ipynb+json",
    ".jar": "application/java-archive",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".otf": "font/otf",
    ".parquet": "application/vnd.apache.parquet",
    ".rst": "text/x-rst",
    ".rtf": "application/rtf",
    ".sql": "application/sql",
    ".toml": "application/toml",
    ".ttf": "font/ttf",
    ".webp": "image/webp",
    ".woff": "font/woff",
    ".woff2": "font/woff2",
    ".xz": "application/x-xz",
    ".zst": "application/zstd",
}


def mime_type(name: str) -> str:
    _, dot, extension = name.rpartition(".")
    return _TYPES.get(dot + extension.lower(), "application/octet-stream")
