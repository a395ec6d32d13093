"""Masks a session's secrets in the output of background commands and terminals.

That output is buffered in the sandbox, and readers ask for it by an offset in bytes. So each mask
is as long as the secret that it hides. If the output ends in what may be the start of a secret, the
reply stops before that. The reader then asks for it again, with whatever has followed.
"""

import codecs
import io

from kernelgate.feedback.secret_values import MARK, MIN_FRAGMENT_CHARS, SecretValues
from kernelgate.schemas.commands import Chunk, ProcessOutput

ECHO_BYTES = 3
"""This much of what a person has just typed is echoed, even if a secret begins that way."""
_MAX_DELAYED_BYTES = 4096
"""Withholding one stream's end delays the other stream. Past this much, the end is masked."""
_BYTES_PER_CHAR = 4


def context_bytes(secrets: SecretValues) -> int:
    """Returns how far before an offset, in the same stream, a secret may have begun."""
    return _BYTES_PER_CHAR * secrets.max_chars


def has_context(secrets: SecretValues, output: ProcessOutput, offset: int) -> bool:
    """Returns whether `output` starts early enough to mask each stream from `offset` on."""
    before, going_on, position = {"stdout": 0, "stderr": 0}, set(), output.offset
    for chunk in output.chunks:
        before[chunk.stream] += min(max(offset - position, 0), len(chunk.data))
        position += len(chunk.data)
        if position > offset:
            going_on.add(chunk.stream)
    return output.offset == 0 or all(before[name] >= context_bytes(secrets) for name in going_on)


def masked(
    secrets: SecretValues, output: ProcessOutput, offset: int, typed: bytes = b""
) -> ProcessOutput:
    """Returns the output from `offset` on, masked. Earlier bytes only help to find secrets.

    `typed` holds the last keys that were sent to the terminal.
    """
    streams, end = {}, output.next_offset
    for name in {chunk.stream for chunk in output.chunks}:
        data = b"".join(chunk.data for chunk in output.chunks if chunk.stream == name)
        # In finished output and in an echo, a few matching characters count as coincidence.
        min_at_end = MIN_FRAGMENT_CHARS
        if output.process.status == "running" and (size := _undecided_bytes(secrets, data)):
            begins, ends = _offset_of_last(size, name, output), _offset_of_last(1, name, output) + 1
            if output.next_offset - ends > _MAX_DELAYED_BYTES:
                min_at_end = 1
            elif not typed.endswith(data[-size:]):
                end = min(end, begins)
        was_cut = output.offset > 0 and output.chunks[0].stream == name
        min_at_start = 1 if was_cut else MIN_FRAGMENT_CHARS
        streams[name] = io.BytesIO(_mask(secrets, data, min_at_start, min_at_end))
    chunks, position = [], output.offset
    for chunk in output.chunks:
        data = streams[chunk.stream].read(len(chunk.data))
        if data := data[max(offset - position, 0) : max(end - position, 0)]:
            chunks.append(Chunk(stream=chunk.stream, data=data))
        position += len(chunk.data)
    return output.model_copy(update={"offset": max(offset, output.offset), "chunks": chunks})


def _undecided_bytes(secrets: SecretValues, data: bytes) -> int:
    """Returns how many of the last bytes may begin a secret, including any half character."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="surrogateescape")
    text = decoder.decode(data[-context_bytes(secrets) :])
    begun = text[len(text) - secrets.prefix_at_end(text, 1) :]
    return len(_encoded(begun)) + len(decoder.getstate()[0])


def _offset_of_last(size: int, stream: str, output: ProcessOutput) -> int:
    """Returns the offset, counting both streams, at which one stream's last `size` bytes begin."""
    position = output.next_offset
    for chunk in reversed(output.chunks):
        if chunk.stream == stream:
            if size <= len(chunk.data):
                break
            size -= len(chunk.data)
        position -= len(chunk.data)
    return position - size


def _mask(secrets: SecretValues, data: bytes, min_at_start: int, min_at_end: int) -> bytes:
    """Masks each secret, and a part of one at either edge if it has that many characters."""
    text = data.decode(errors="surrogateescape")
    head = 0, secrets.suffix_at_start(text, min_at_start)
    tail = len(text) - secrets.prefix_at_end(text, min_at_end), len(text)
    parts, done = [], 0
    for start, end in sorted([head, *secrets.spans(text), tail], key=lambda s: (s[0], -s[1])):
        if end > done:
            start = max(start, done)
            size = len(_encoded(text[start:end]))
            parts += [text[done:start], (MARK if size >= len(MARK) else "").ljust(size, "*")]
            done = end
    return _encoded("".join(parts))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
