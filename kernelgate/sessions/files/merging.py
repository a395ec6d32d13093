"""Merges a sandbox's changes into stored files that other sessions may have changed meanwhile."""

from sqlalchemy import Connection

from kernelgate.sessions.files import notices
from kernelgate.store import file_groups, manifests
from kernelgate.store.manifests import Entry, Manifest
from kernelgate.store.sessions import SessionRecord


def record(db: Connection, session: SessionRecord, base: Manifest, ours: Manifest) -> None:
    """Stores the changes from `base` to `ours`, on top of other sessions' changes since `base`.

    `base` is what the sandbox had when it last matched the store. Of two writes to one path the
    later to be stored wins, and a write wins over a deletion. The sessions are told of both.
    """
    present = file_groups.files_of(db, session)
    theirs, meant = file_groups.changes(base, present), file_groups.changes(base, ours)
    written = [path for path, entry in theirs.items() if entry and entry.type != "directory"]
    spared = [path for path in written if path in meant and path not in ours]
    # What only says how the sandbox's copy stands must not undo another session's change.
    skipped = {*spared, *(theirs.keys() - meant.keys())}
    paths = sorted((base.keys() | ours.keys()) - skipped)
    merged = manifests.applied(
        present, ((path, ours.get(path)) for path in paths if base.get(path) != ours.get(path))
    )
    file_groups.record(db, session, merged)
    replaced = [path for path in written if not alike(present[path], merged.get(path))]
    spared = [path for path in spared if path in merged]
    file_groups.notify(db, session.id, notices.written_at_once(replaced, spared))
    for member in file_groups.open_members(db, session) if replaced else ():
        file_groups.notify(db, member.id, [notices.replaced_by(session.language, replaced)])


def alike(one: Entry, other: Entry | None) -> bool:
    """Returns whether two entries are known to have the same contents."""
    if not (other and (one.type, one.target) == (other.type, other.target)):
        return False
    return one.pieces == other.pieces or (one.digest is not None and one.digest == other.digest)
