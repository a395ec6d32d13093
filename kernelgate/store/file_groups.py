"""Sessions that share one set of files. Each keeps its own record of them.

The transaction that changes one member's record changes the others' too, so this needs no word
between workers. To those others a change is an upload, which is why their rollbacks keep it.
"""

import uuid
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, select

from kernelgate.store import batches, environments, holdings, manifests, sessions, tables
from kernelgate.store.manifests import Entry, Manifest
from kernelgate.store.sessions import SessionRecord

Changes = Mapping[str, Entry | None]
"""By path. None is a deletion."""

_MAX_NOTICES = 8


def open_members(db: Connection, session: SessionRecord) -> list[SessionRecord]:
    """The others that have not ended, oldest first."""
    if session.file_group is None:
        return []
    found = sessions.in_file_group(db, session.file_group, tables.sessions.c.ended_at.is_(None))
    return [member for member in found if member.id != session.id]


def files_of(db: Connection, session: SessionRecord) -> Manifest:
    return manifests.get(db, session.id, session.manifest)


def enter(db: Connection, session_id: str, member_id: str) -> None:
    """Puts the session in that member's group, which is made if need be. No file moves."""
    group = sessions.get(db, member_id).file_group or leave(db, member_id)
    sessions.change(db, session_id, file_group=group)
    members = sessions.in_file_group(db, group)
    still_open = [member.id for member in members if not member.end_reason]
    environments.pool(db, still_open, [member.id for member in members if member.end_reason])


def leave(db: Connection, session_id: str) -> str:
    """It gets a group of its own, since its sandbox may still lack what it was given."""
    group = uuid.uuid4().hex
    sessions.change(db, session_id, file_group=group)
    return group


def record(db: Connection, session: SessionRecord, manifest: Manifest) -> None:
    """Makes these the session's files, and passes on what that changes."""
    pass_on(db, session, manifest)
    sessions.change(db, session.id, manifest=manifests.add(db, session.id, manifest))


def pass_on(db: Connection, session: SessionRecord, manifest: Manifest) -> None:
    """Gives the others the changes from the session's files, as that record has them, to these."""
    if members := open_members(db, session):
        changed = changes(files_of(db, session), manifest)
        for member in members:
            deliver(db, member, changed)


def deliver(db: Connection, session: SessionRecord, changed: Changes) -> None:
    """Precondition: `session` is as the store has it now, and someone holds the blobs."""
    if not changed:
        return
    manifests.add_shared(db, session.id, session.uploads + 1, changed)
    hold(db, session.id, filter(None, changed.values()))
    manifest = manifests.applied(files_of(db, session), changed.items())
    sessions.change(
        db,
        session.id,
        manifest=manifests.add(db, session.id, manifest),
        uploads=session.uploads + len(changed),
    )


def notify(db: Connection, session_id: str, notices: Iterable[str]) -> None:
    """They become warnings of the next cell that ends in the session."""
    told = dict.fromkeys([*(sessions.get(db, session_id).notices or ()), *notices])
    if told:
        sessions.change(db, session_id, notices=list(told)[-_MAX_NOTICES:])


def take_notices(db: Connection, session_id: str) -> list[str]:
    notices = sessions.get(db, session_id).notices
    sessions.change(db, session_id, notices=None)
    return notices or []


def changes(old: Manifest, new: Manifest) -> dict[str, Entry | None]:
    """What another session can be told of the way from `old` to `new`."""
    paths = (path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    found = {}
    for path in sorted(paths):
        before, after = shareable(old.get(path)), shareable(new.get(path))
        both_folders = before and after and before.type == after.type == "directory"
        if before != after and not both_folders:
            found[path] = after
    return found


def shareable(entry: Entry | None) -> Entry | None:
    """Its stored copy, if there is one."""
    return manifests.as_stored(entry) if entry and entry.stored else None


def hold(db: Connection, session_id: str, entries: Iterable[Entry]) -> None:
    """Keeps their bytes for as long as the session. Precondition: someone holds them now."""
    names = sorted({piece.blob for entry in entries for piece in entry.pieces})
    holding = tables.holdings.c
    for start in range(0, len(names), batches.MAX_ROWS):
        some = names[start : start + batches.MAX_ROWS]
        held = select(holding.blob).where(holding.holder == session_id, holding.blob.in_(some))
        holdings.hold(db, session_id, {*some} - {*db.scalars(held)})
