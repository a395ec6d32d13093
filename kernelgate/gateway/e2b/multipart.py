"""Reads the files of a multipart body as they arrive, and holds no more than a chunk of it."""

import collections
from collections.abc import AsyncIterator

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from kernelgate.errors import Refusal, TooLarge

_MAX_HEADER_BYTES = 16 << 10


class _Parts:
    def __init__(self, boundary: bytes, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks
        self._found = collections.deque[str | bytes | None]()
        """A name begins a part, whose bytes follow until None."""
        self._headers = bytearray()
        self._ended = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": lambda: self._headers.extend(b"\n"),
                "on_headers_finished": self._on_headers,
                "on_part_data": lambda data, start, end: self._found.append(data[start:end]),
                "on_part_end": lambda: self._found.append(None),
                "on_end": self._on_end,
            },
        )

    async def next(self) -> str | bytes | None:
        while not (self._found or self._ended):
            if (chunk := await anext(self._chunks, None)) is None:
                raise Refusal("the body ends within a part")
            try:
                self._parser.write(chunk)
            except FormParserError as error:
                raise Refusal(f"the body is not valid multipart: {error}") from error
        return self._found.popleft() if self._found else None

    async def content(self) -> AsyncIterator[bytes]:
        while isinstance(data := await self.next(), bytes):
            yield data

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        if len(self._headers) > _MAX_HEADER_BYTES:
            raise TooLarge(f"a part's headers are over the limit of {_MAX_HEADER_BYTES} bytes")

    def _on_headers(self) -> None:
        lines = bytes(self._headers).split(b"\n")
        named = next((each for each in lines if each.lower().startswith(b"content-disp")), b"")
        name = parse_options_header(named)[1].get(b"filename", b"").decode(errors="replace")
        self._found.append(name.replace("%22", '"'))
        self._headers.clear()

    def _on_end(self) -> None:
        self._ended = True


async def files(
    content_type: str, chunks: AsyncIterator[bytes]
) -> AsyncIterator[tuple[str, AsyncIterator[bytes]]]:
    """Each file's name and content. Precondition: one is read to its end before the next."""
    boundary = parse_options_header(content_type)[1].get(b"boundary", b"")
    if not 0 < len(boundary) <= 200:
        raise Refusal("a multipart body needs a boundary of at most 200 characters")
    parts = _Parts(boundary, chunks)
    while isinstance(name := await parts.next(), str):
        yield name, parts.content()
