"""`/files`: a file's bytes, in either direction."""

import posixpath
import stat
import zlib
from collections.abc import AsyncIterator

from kernelgate.errors import Conflict, InvalidField, OverQuota, Refusal, TooLarge
from kernelgate.gateway.e2b import paths
from kernelgate.gateway.e2b.handler import Call
from kernelgate.gateway.multipart import Form
from kernelgate.schemas.filesystem import CHUNK_BYTES, FileCall

_LONGEST_UNSIZED = 64 << 20
_MAX_PARTS = 10_000
_GZIP = 16 + zlib.MAX_WBITS


async def read(call: Call) -> None:
    """A file that grows meanwhile is sent as long as it was at first."""
    asked = FileCall(action="read", path=paths.absolute(_given_path(call)))
    reply = await paths.ask(call, asked)
    first = paths.only_entry(reply)
    # The size of a long file in /proc is 0, and it is sent until it ends.
    size = first.size or None if len(reply.data) == CHUNK_BYTES else len(reply.data)
    call.set_header("Content-Type", "application/octet-stream")
    call.set_header("Content-Security-Policy", "sandbox; default-src 'none'")
    if size is not None:
        call.set_header("Content-Length", size)
    while True:
        await call.send(reply.data if size is None else reply.data[: size - asked.offset])
        asked.offset += len(reply.data)
        if asked.offset >= (_LONGEST_UNSIZED if size is None else size):
            break
        reply = await paths.ask(call, asked)
        if not reply.data or paths.only_entry(reply).inode != first.inode:
            break
    if asked.offset < (size or 0) or (size is None and reply.data):
        raise Conflict("the file was replaced or cut short while it was read, or has no end")


async def write(call: Call) -> list[dict[str, str]]:
    headers, path = call.request.headers, _given_path(call)
    if any(name.lower().startswith("x-metadata-") for name in headers):
        raise InvalidField("metadata", "this server keeps no metadata with files")
    chunks = call.chunks()
    if (encoding := headers.get("Content-Encoding", "identity")) == "gzip":
        chunks = _inflated(chunks)
    elif encoding != "identity":
        raise InvalidField("Content-Encoding", "must be gzip")
    if not (kind := headers.get("Content-Type", "")).startswith("multipart/"):
        return [await _write(call, path, chunks)]
    form, written = Form(kind, chunks, _MAX_PARTS), []
    while part := await form.next_part():
        name = (part.filename or "").replace("%22", '"')
        written.append(await _write(call, path or name, form.content()))
    return written


async def _write(call: Call, given: str, chunks: AsyncIterator[bytes]) -> dict[str, str]:
    """In the working directory it is an upload: stored before the reply, and kept by a rollback."""
    if not given:
        raise InvalidField("path", "is required")
    path = paths.absolute(given)
    there = await paths.ask(call, FileCall(action="resolve", path=path))
    if there.entries and not stat.S_ISREG(there.entries[0].mode):
        raise InvalidField("path", f"{path} exists, and is not a regular file")
    if inside := paths.within_workdir(there.resolved):
        try:
            await call.service.upload(call.caller, call.sandbox.id, inside, chunks)
        except (TooLarge, OverQuota) as refusal:
            raise paths.NoSpace(str(refusal)) from refusal
    else:
        offset = 0
        async for data in _in_chunks(chunks):
            await paths.ask(call, FileCall(action="write", path=path, offset=offset, data=data))
            offset += len(data)
    return {"name": posixpath.basename(path), "path": path, "type": "file"}


def _given_path(call: Call) -> str:
    """Tornado's own reading would turn control characters into spaces."""
    return call.decode_argument(call.request.query_arguments.get("path", [b""])[-1], "path")


async def _in_chunks(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """At least one, so that an empty file is made too."""
    held = bytearray()
    async for piece in pieces:
        held += piece
        while len(held) > CHUNK_BYTES:
            yield bytes(held[:CHUNK_BYTES])
            del held[:CHUNK_BYTES]
    yield bytes(held)


async def _inflated(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(_GZIP)
    try:
        async for chunk in chunks:
            while data := inflater.decompress(chunk, CHUNK_BYTES):
                yield data
                chunk = inflater.unconsumed_tail
            if inflater.unused_data:
                raise Refusal("the body goes on after its gzip data")
    except zlib.error as error:
        raise Refusal(f"the body is not valid gzip: {error}") from error
    if not inflater.eof:
        raise Refusal("the body ends within its gzip data")
