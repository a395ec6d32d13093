"""Stores a checkpoint's files by 4 KiB page, writing only the pages that its base lacks.

A pack is one blob: the 16-byte XXH3 digest of each of its pages, then the pages as one zstd frame.
A layout names packs and slots for every page, so it needs no other checkpoint. The digest is not
cryptographic: a base is only ever a template or the session's own past, so code that makes two
pages collide corrupts its own state and nobody else's. Every call here blocks.
"""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zstandard
from pydantic import BaseModel
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from kernelgate.errors import CheckpointError
from kernelgate.store.blobs import Blobs

PAGE = 4096
_DIGEST = 16
_PACK_PAGES = 1024
_ZEROS = xxh3_128_digest(bytes(PAGE))
_HOLE = -1
_LEAST_SHARE = 0.25
"""A pack of which less is still in use is not shared, since a restore would read it all."""

Place = tuple[int, int]
"""A pack's index and a slot in it."""


class Pack(BaseModel, frozen=True):
    blob: str
    pages: int
    size: int
    digest: str


class PagedFile(BaseModel):
    size: int
    runs: list[tuple[int, int, int]]
    """Pack, first slot and count of each stretch of pages, in order. Pack -1 is zeros."""


class Layout(BaseModel):
    packs: list[Pack]
    files: dict[str, PagedFile]


def pack(blobs: Blobs, directory: Path, base: Layout | None) -> tuple[Layout, list[Pack]]:
    """Gives the layout and the packs that are new. If it fails, it leaves none behind."""
    digests = {path: list(_digests(path)) for path in sorted(directory.iterdir())}
    shared, places = _shareable(blobs, base, {d for of_file in digests.values() for d in of_file})
    writer = _Writer(blobs, len(shared))
    files = {}
    try:
        for path, of_file in digests.items():
            with open(path, "rb") as file:
                for number, digest in enumerate(of_file):
                    if digest not in places:
                        page = os.pread(file.fileno(), PAGE, number * PAGE)
                        places[digest] = writer.add(digest, page.ljust(PAGE, b"\0"))
            runs = _runs([places[digest] for digest in of_file])
            files[path.name] = PagedFile.model_construct(size=path.stat().st_size, runs=runs)
        writer.flush()
    except BaseException:
        for written in writer.packs:
            blobs.delete(written.blob)
        raise
    return Layout(packs=shared + writer.packs, files=files), writer.packs


def unpack(blobs: Blobs, layout: Layout, directory: Path) -> None:
    """Write the files into the new `directory`. Raises `CheckpointError` if a pack is damaged."""
    directory.mkdir()
    writes: list[list[tuple[int, int, int, int]]] = [[] for _ in layout.packs]

    def expand(index: int) -> None:
        stored = layout.packs[index]
        pages = memoryview(zstandard.decompress(_read(blobs, stored)[stored.pages * _DIGEST :]))
        for descriptor, offset, slot, count in writes[index]:
            rest = pages[slot * PAGE : (slot + count) * PAGE]
            while rest:
                written = os.pwrite(descriptor, rest, offset)
                rest, offset = rest[written:], offset + written

    with contextlib.ExitStack() as stack:
        for name, paged in layout.files.items():
            file = stack.enter_context(open(directory / name, "wb"))
            stack.callback(file.truncate, paged.size)
            offset = 0
            for index, slot, count in paged.runs:
                if index != _HOLE:
                    writes[index].append((file.fileno(), offset, slot, count))
                offset += count * PAGE
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as threads:
            list(threads.map(expand, range(len(layout.packs))))


def _digests(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while data := file.read(256 * PAGE):
            view = memoryview(data + bytes(-len(data) % PAGE))
            for start in range(0, len(view), PAGE):
                yield xxh3_128_digest(view[start : start + PAGE])


def _shareable(
    blobs: Blobs, base: Layout | None, wanted: set[bytes]
) -> tuple[list[Pack], dict[bytes, Place]]:
    shared: list[Pack] = []
    places: dict[bytes, Place] = {_ZEROS: (_HOLE, 0)}
    for stored in base.packs if base else ():
        try:
            # Read whole and checked, or damage would pass on to every later checkpoint.
            data = _read(blobs, stored)
        except CheckpointError:
            continue
        slots = {data[slot * _DIGEST : (slot + 1) * _DIGEST]: slot for slot in range(stored.pages)}
        useful = [digest for digest in slots if digest in wanted and digest not in places]
        if len(useful) >= _LEAST_SHARE * stored.pages:
            places.update((digest, (len(shared), slots[digest])) for digest in useful)
            shared.append(stored)
    return shared, places


def _read(blobs: Blobs, stored: Pack) -> bytes:
    try:
        data = blobs.get(stored.blob)
    except FileNotFoundError as error:
        raise CheckpointError("a part of it is missing") from error
    if xxh3_128_hexdigest(data) != stored.digest:
        raise CheckpointError("a part of it is damaged")
    return data


def _runs(places: list[Place]) -> list[tuple[int, int, int]]:
    runs: list[tuple[int, int, int]] = []
    for index, slot in places:
        if runs and runs[-1][0] == index and (index == _HOLE or sum(runs[-1][1:]) == slot):
            runs[-1] = (index, runs[-1][1], runs[-1][2] + 1)
        else:
            runs.append((index, slot, 1))
    return runs


class _Writer:
    def __init__(self, blobs: Blobs, first_index: int) -> None:
        self.packs: list[Pack] = []
        self._blobs = blobs
        self._first_index = first_index
        self._pages: dict[bytes, bytes] = {}

    def add(self, digest: bytes, page: bytes) -> Place:
        if len(self._pages) == _PACK_PAGES:
            self.flush()
        self._pages[digest] = page
        return self._first_index + len(self.packs), len(self._pages) - 1

    def flush(self) -> None:
        if self._pages:
            data = b"".join(self._pages) + zstandard.compress(b"".join(self._pages.values()), 1)
            name, digest = self._blobs.put(data), xxh3_128_hexdigest(data)
            self.packs.append(
                Pack(blob=name, pages=len(self._pages), size=len(data), digest=digest)
            )
            self._pages = {}
