"""Works out which of a session's uploads still hold, once other sessions have rolled back.

A rollback gives a session the files of an earlier version, and then applies the uploads that came
later. Writes by sessions that share the files are among those uploads. When such a session rolls
back, it sends an `undo` for each write that it takes back, so that the write does not return with
the receiver's next rollback.

The writes to one path form a stack on top of the version's own copy. Each names what it replaced.
Where that is not what lies beneath it, a write of the session's own came in between.
Writes are told apart by their `fingerprint`, so two deletions of one path look alike.
"""

import collections
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelgate.store.entries import Entry, Manifest, Upload, fingerprint

BEFORE_ALL = 0
"""The number of an undo that takes back the version's own copy, which another session wrote."""


@dataclass
class PathWrite:
    """One upload that has not been undone. The fields are those of `Upload`."""

    number: int
    """The upload's number, by which writes are ordered."""
    path: str
    entry: Entry | None
    replaced: str | None
    shared: bool


def effective_writes(base: Manifest, uploads: Mapping[int, Upload]) -> list[PathWrite]:
    """Returns the writes to apply to `base`, in order, given the uploads that came after it."""
    stacks: dict[str, list[PathWrite]] = collections.defaultdict(list)
    for number, upload in uploads.items():
        write = PathWrite(number, *upload.change, upload.replaced, upload.shared)
        if upload.undo:
            _undo(stacks[write.path], base.get(write.path), write)
        else:
            stacks[write.path].append(write)
    return sorted((write for stack in stacks.values() for write in stack), key=lambda w: w.number)


def overwritten(
    base: Manifest, writes: list[PathWrite]
) -> Iterator[tuple[PathWrite, Entry | None]]:
    """Yields each write that replaced one of the session's own, with what lay beneath that one."""
    latest: dict[str, Entry | None] = {}
    for write in writes:
        beneath = latest.get(write.path, base.get(write.path))
        if write.replaced not in (None, fingerprint(beneath)):
            yield write, beneath
        latest[write.path] = write.entry


def _undo(stack: list[PathWrite], bottom: Entry | None, undo: PathWrite) -> None:
    """Takes the write that `undo.replaced` names out of the stack, in favour of `undo.entry`."""
    taken_back, restored = undo.replaced, fingerprint(undo.entry)
    matches = (
        at for at in reversed(range(len(stack))) if fingerprint(stack[at].entry) == taken_back
    )
    last = next(matches, -1)
    if last < 0 and fingerprint(bottom) != taken_back:
        return
    if last + 1 < len(stack) and stack[last + 1].replaced == taken_back:
        stack[last + 1].replaced = restored
    if last < 0:
        stack.insert(0, PathWrite(BEFORE_ALL, undo.path, undo.entry, taken_back, shared=True))
        return
    # One undo may stand for several writes in a row. Removing them, rather than putting the
    # restored copy in their place, matters when that copy is the receiver's own, and is undone too.
    for first in range(last, -1, -1):
        if stack[first].replaced == restored:
            del stack[first : last + 1]
            return
        if not first or stack[first].replaced != fingerprint(stack[first - 1].entry):
            break
    stack[last].entry = undo.entry
