"""Turns the bytes of changed files into stored entries, as far as there is room. It blocks."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128

from kernelgate.errors import Refusal, UnreadableBlob
from kernelgate.kernels.files import Change
from kernelgate.sessions.context import Context
from kernelgate.sessions.files.room import Room, disk_full
from kernelgate.sessions.files.spool import Spool
from kernelgate.store import contents
from kernelgate.store.blobs import Blobs
from kernelgate.store.contents import Piece
from kernelgate.store.entries import Description, Entry
from kernelgate.store.packing import Packed, Packer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    change: Change
    offset: int
    """Where the bytes that were sent begin in the spool."""
    last: Entry | None
    """The file's last stored copy, which has the bytes that were not sent."""


@dataclass
class Intake:
    stored: dict[str, Entry] = field(default_factory=dict)
    refused: dict[str, tuple[int, Refusal]] = field(default_factory=dict)
    """The room that each would need, and why it has none."""
    incomplete: list[str] = field(default_factory=list)
    """Those whose last copy could not be read, so that they must be sent whole."""
    digests: dict[str, str] = field(default_factory=dict)
    new_blobs: dict[str, int] = field(default_factory=dict)


def entry_of(change: Description, **more: Any) -> Entry:
    described = {name: getattr(change, name) for name in Description.model_fields}
    return Entry(**described, **more)


def store(
    context: Context, spool: Spool, arrivals: Sequence[Arrival], alike: Iterable[Entry], room: Room
) -> Intake:
    """`alike` are other stored files that may have chunks in common with these."""
    blobs, intake = context.store.blobs, Intake()
    packed: list[tuple[Change, Packed]] = []
    with contextlib.closing(Packer(blobs, context.jail.scratch_path())) as packer:
        for entry in (*(arrival.last for arrival in arrivals), *alike):
            packer.share(entry.pieces if entry else ())
        # Files that are stored already come before newcomers, and small ones before large.
        for arrival in sorted(arrivals, key=lambda a: (a.last is None, a.change.sent)):
            change = arrival.change
            try:
                file = packer.add(_content(blobs, spool, arrival), room.size - packer.size)
            except UnreadableBlob:
                intake.incomplete.append(change.path)
            except OSError:
                intake.refused[change.path] = change.data_size, disk_full()
            else:
                intake.digests[change.path] = file.digest
                if file.fits:
                    packed.append((change, file))
                else:
                    intake.refused[change.path] = file.cost, room.refusal
        try:
            intake.new_blobs = packer.finish()
        except OSError as error:
            log.error("files could not be stored: %s", error)
            intake.refused |= {c.path: (c.data_size, disk_full()) for c, f in packed if f.cost}
            packed = [(change, file) for change, file in packed if not file.cost]
        for change, file in packed:
            pieces = packer.pieces(file)
            intake.stored[change.path] = entry_of(change, chunked=pieces, digest=file.digest)
    return intake


def is_as_stored(blobs: Blobs, spool: Spool, arrival: Arrival) -> bool:
    """True also if the disk had no room for the bytes, since nothing then says otherwise.

    Precondition: the file was sent whole.
    """
    last = arrival.last
    if last is None or last.size != arrival.change.size:
        return False
    try:
        stored = last.digest or _digest(_stored(blobs, last))
        return stored == _digest(spool.read(arrival.offset, last.size))
    except UnreadableBlob:
        return False
    except OSError:
        return True


def _digest(content: Iterable[bytes]) -> str:
    digest = xxh3_128()
    for data in content:
        digest.update(data)
    return digest.hexdigest()


def _stored(blobs: Blobs, entry: Entry) -> Iterator[bytes]:
    return (data for piece in entry.pieces for data in contents.read(blobs, piece))


def _content(blobs: Blobs, spool: Spool, arrival: Arrival) -> Iterator[bytes | Piece]:
    """The whole file: what was sent, and between that, its holes and what its last copy has."""
    change, offset, done = arrival.change, arrival.offset, 0
    last = _stored(blobs, arrival.last) if arrival.last else iter(())
    data, data_start = b"", 0
    holes = set(change.holes)
    for start, end in sorted((*change.unchanged, *holes)):
        yield from spool.read(offset, start - done)
        offset, done = offset + start - done, start
        if (start, end) in holes and start < end:
            yield Piece.hole(end - start)
            done = end
        while done < end:
            if done >= data_start + len(data):
                data_start, data = data_start + len(data), next(last, b"")
                if not data:
                    raise UnreadableBlob("of the last copy", "is cut short")
                continue
            part = data[done - data_start : end - data_start]
            done += len(part)
            yield part
    yield from spool.read(offset, change.size - done)
