"""The files that a run's sandbox is given: the source, those beside it, and a compiler's output."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from kernelgate.errors import InvalidField, TooLarge
from kernelgate.guest.frames import CHUNK
from kernelgate.schemas.runs import InputFile

_PAGE_BYTES = 4096
_PIECES_IN_A_FRAME = 256


class RunFile(NamedTuple):
    """A file to write into a run's sandbox."""

    path: str
    data: bytes
    executable: bool = False
    in_build_dir: bool = False
    """Whether `path` is relative to the build directory, and not to the working directory."""


def beside_source(files: Iterable[InputFile]) -> list[RunFile]:
    """Returns a request's files. Those that begin with `#!` are executable."""
    contents = ((file.path, file.data()) for file in files)
    return [RunFile(path, data, data.startswith(b"#!")) for path, data in contents]


def check(source: RunFile, others: Sequence[RunFile], disk_mb: int) -> None:
    """Refuses files that could not all be written."""
    paths = {source.path}
    for file in others:
        if file.path in paths:
            why = "is where `code` is written" if file.path == source.path else "is given twice"
            raise InvalidField("files", f"{file.path!r} {why}")
        paths.add(file.path)
    for file in others:
        if clash := paths.intersection(map(str, PurePosixPath(file.path).parents)):
            raise InvalidField("files", f"{clash.pop()!r} would be both a file and a folder")
    if (size := disk_bytes([source, *others])) > disk_mb << 20:
        message = f"files: they take {size} bytes of disk, and limits.disk_mb is {disk_mb}"
        raise TooLarge(message, field="files")


def disk_bytes(files: Iterable[RunFile]) -> int:
    sizes = (len(file.data) for file in files if not file.in_build_dir)
    return sum(size + -size % _PAGE_BYTES for size in sizes)


def in_frames(files: Iterable[RunFile]) -> Iterator[list[RunFile]]:
    """Yields the files in groups that each fit a frame, with large files cut into pieces."""
    frame: list[RunFile] = []
    size = 0
    for file in files:
        for offset in range(0, len(file.data) or 1, CHUNK):
            piece = file._replace(data=file.data[offset : offset + CHUNK])
            if size + len(piece.data) > CHUNK or len(frame) == _PIECES_IN_A_FRAME:
                yield frame
                frame, size = [], 0
            frame.append(piece)
            size += len(piece.data)
    yield frame
