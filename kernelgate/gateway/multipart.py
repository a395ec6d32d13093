"""Reads a multipart form as it arrives, without holding its files."""

import collections
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from kernelgate.errors import Refusal, TooLarge

_MAX_HEADER_BYTES = 16 << 10
_MAX_BOUNDARY_BYTES = 200


@dataclass(frozen=True)
class FormPart:
    """The names of one field or file of a form."""

    name: str
    filename: str | None


class Form:
    """A form that is read part by part. Call `next_part`, and then read any of its `content`."""

    def __init__(
        self,
        content_type: str,
        body: AsyncIterator[bytes],
        max_parts: int,
        max_bytes: float = math.inf,
    ) -> None:
        kind, options = parse_options_header(content_type)
        boundary = options.get(b"boundary", b"")
        if kind != b"multipart/form-data" or not 0 < len(boundary) <= _MAX_BOUNDARY_BYTES:
            raise Refusal("the body must be multipart/form-data, with a boundary")
        self._body = body
        self._max_parts = max_parts
        self._max_bytes = max_bytes
        self._bytes = self._parts = 0
        self._headers = bytearray()
        self._whole = False
        self._parsed = collections.deque[FormPart | bytes | None]()
        """What is parsed and not read yet: each part, then its content in pieces, then None."""
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_begin": lambda: self._add_to_headers(b"\n"),
                "on_header_field": lambda data, start, end: self._add_to_headers(data[start:end]),
                "on_header_value": lambda data, start, end: self._add_to_headers(data[start:end]),
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self._parsed.append(data[start:end]),
                "on_part_end": lambda: self._parsed.append(None),
                "on_end": self._end,
            },
        )

    async def next_part(self) -> FormPart | None:
        """Skips the rest of the present part, and returns the next one, if there is one."""
        while await self._fill():
            if isinstance(part := self._parsed.popleft(), FormPart):
                return part
        return None

    async def content(self) -> AsyncIterator[bytes]:
        while await self._fill() and isinstance(data := self._parsed.popleft(), bytes):
            yield data

    async def _fill(self) -> bool:
        """Parses until there is something to read. Returns False at the end of the form."""
        while not (self._parsed or self._whole):
            if (chunk := await anext(self._body, None)) is None:
                raise Refusal("the form ends before its last boundary")
            self._bytes += len(chunk)
            if self._bytes > self._max_bytes:
                raise TooLarge(f"body: over the limit of {self._max_bytes} bytes", field="body")
            try:
                self._parser.write(chunk)
            except FormParserError as error:
                raise Refusal(f"the form is malformed: {error}") from None
        return bool(self._parsed)

    def _add_to_headers(self, data: bytes) -> None:
        self._headers += data
        if len(self._headers) > _MAX_HEADER_BYTES:
            raise TooLarge(f"a part's headers are over {_MAX_HEADER_BYTES} bytes", field="body")

    def _begin_part(self) -> None:
        self._parts += 1
        if self._parts > self._max_parts:
            raise TooLarge(f"the form has over {self._max_parts} parts", field="body")
        lines, name = bytes(self._headers).split(b"\n"), b"content-disposition"
        self._headers.clear()
        found = (line[len(name) :] for line in lines if line.lower().startswith(name))
        options = parse_options_header(next(found, b""))[1]
        text = {key: value.decode(errors="replace") for key, value in options.items()}
        self._parsed.append(FormPart(text.get(b"name", ""), text.get(b"filename")))

    def _end(self) -> None:
        self._whole = True
