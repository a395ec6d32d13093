"""Blobs: immutable bytes, each under a unique name. Every call here blocks.

A name is 12 random hex digits, a `d`, and 19 digits of the content's digest. Older releases used
UUIDs as names, which have a `4` in place of the `d`.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from xxhash import xxh3_128

RESERVE_BYTES = 64 << 20
"""Blobs leave this much of the disk to the database."""


class Blobs(Protocol):
    """A place to keep blobs, with only the calls that S3 has too. Failures raise `OSError`."""

    def put(self, data: bytes) -> str:
        """Stores the data durably, and returns the new blob's name."""

    def put_file(self, path: Path, name: str | None = None) -> str:
        """Stores a file as `put` does, and may move it away. `name` is for copying a blob."""

    def get(self, name: str, offset: int = 0, size: int = -1) -> bytes: ...

    def delete(self, name: str) -> None: ...

    def names(self) -> Iterator[str]: ...


def new_name(content: bytes | Path) -> str:
    digest = xxh3_128(content) if isinstance(content, bytes) else xxh3_128()
    for data in _read(content) if isinstance(content, Path) else ():
        digest.update(data)
    return f"{secrets.token_hex(6)}d{digest.hexdigest()[:19]}"


def matches_name(name: str, digest: xxh3_128) -> bool:
    """Returns whether the digest is the one in the name. A UUID has none, and always matches."""
    return name[12] != "d" or digest.hexdigest().startswith(name[13:])


def _read(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            yield data


def require_room(directory: Path, size: int) -> None:
    if shutil.disk_usage(directory).free < size + RESERVE_BYTES:
        raise OSError(errno.ENOSPC, "the server's disk is full")


class DirectoryBlobs:
    """Keeps each blob as a file in a local directory.

    A blob is written under its final name, since nothing refers to it until `put` has returned.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(exist_ok=True)

    def put(self, data: bytes) -> str:
        require_room(self._root, len(data))
        path = self._new_path(new_name(data))
        try:
            path.write_bytes(data)
            return self._make_durable(path)
        except OSError:
            path.unlink(missing_ok=True)
            raise

    def put_file(self, path: Path, name: str | None = None) -> str:
        return self._make_durable(Path(shutil.move(path, self._new_path(name or new_name(path)))))

    def get(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        with open(self._path(name), "rb") as file:
            file.seek(offset)
            return file.read(size)

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def names(self) -> Iterator[str]:
        return (path.name for path in self._root.glob("*/*"))

    def _path(self, name: str) -> Path:
        return self._root / name[:2] / name

    def _new_path(self, name: str) -> Path:
        path = self._path(name)
        if not path.parent.exists():
            path.parent.mkdir(exist_ok=True)
            _sync(self._root)
        return path

    def _make_durable(self, path: Path) -> str:
        _sync(path)
        _sync(path.parent)
        return path.name


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
