"""A manifest lists a working directory, and says where each file's bytes are stored."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import zstandard
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from kernelgate.schemas.files import MAX_PATH_BYTES, check_path
from kernelgate.store import sizes
from kernelgate.store.contents import Piece
from kernelgate.store.tables import manifests, uploads

EMPTY = 0
"""The number of every session's empty manifest, which has no row."""
_ALWAYS_WHOLE = 32


class Description(BaseModel, frozen=True):
    path: Annotated[str, AfterValidator(check_path)]
    type: Literal["file", "directory", "link"]
    size: int = Field(0, ge=0)
    mode: int = Field(0o644, ge=0, le=0o777)
    modified: float = Field(allow_inf_nan=False)
    target: str | None = Field(None, max_length=MAX_PATH_BYTES)


class Entry(Description, frozen=True):
    """The last copy that was stored, and how the sandbox's copy stands to it."""

    piece: Piece | None = None
    """All of a file that was stored before there were chunks."""
    chunked: tuple[Piece, ...] = ()
    digest: str | None = None
    """Of the whole file."""
    newer: float | None = None
    """When the sandbox's copy was found to have changes that could not be stored."""
    missing: bool = False
    """Whether the stored copy could not be put into the sandbox."""

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return (self.piece,) if self.piece else self.chunked

    @property
    def stored(self) -> bool:
        """False for a file of which no copy has been stored."""
        return bool(self.pieces) or self.size == 0

    @property
    def left_out(self) -> bool:
        """Whether the sandbox has something here that the store lacks."""
        return self.newer is not None or not self.stored


class Upload(Entry, frozen=True):
    """A change from outside the session's code, which its rollbacks keep."""

    shared: bool = False
    """It came from a session that shares the files."""
    deleted: bool = False

    @property
    def change(self) -> tuple[str, Entry | None]:
        fields = {name: getattr(self, name) for name in Entry.model_fields}
        return self.path, None if self.deleted else Entry.model_construct(**fields)


Manifest = dict[str, Entry]
_ENTRIES = TypeAdapter(list[Entry])


class _Delta(BaseModel):
    """A row that says only how its manifest differs from an earlier one, which is listed whole."""

    base: int
    changed: list[Entry]
    removed: list[str]


def add(db: Connection, session_id: str, manifest: Manifest) -> int:
    last = select(func.max(manifests.c.number)).where(manifests.c.session_id == session_id)
    number = (db.scalar(last) or EMPTY) + 1
    if delta := _delta(db, session_id, number - 1, manifest):
        data = delta.model_dump_json(exclude_defaults=True).encode()
    else:
        data = _ENTRIES.dump_json(list(manifest.values()), exclude_defaults=True)
    packed = zstandard.ZstdCompressor(write_checksum=True).compress(data)
    db.execute(insert(manifests).values(session_id=session_id, number=number, entries=packed))
    sizes.count(db, session_id, sizes.of_row(packed))
    return number


def get(db: Connection, session_id: str, number: int) -> Manifest:
    row = _row(db, session_id, number)
    if not isinstance(row, _Delta):
        return row
    manifest = get(db, session_id, row.base)
    for path in row.removed:
        del manifest[path]
    return manifest | {entry.path: entry for entry in row.changed}


def bases(db: Connection, session_id: str, numbers: Iterable[int]) -> set[int]:
    """The manifests without whose rows these cannot be read."""
    rows = (_read(db, session_id, number) for number in numbers)
    return {_Delta.model_validate_json(row).base for row in rows if row.startswith(b"{")}


def _delta(db: Connection, session_id: str, last: int, manifest: Manifest) -> _Delta | None:
    """None once the deltas since the last whole list have cost about as much as another would."""
    if len(manifest) < _ALWAYS_WHOLE:
        return None
    (number,) = bases(db, session_id, [last]) or [last]
    base = get(db, session_id, number)
    changed = [entry for path, entry in manifest.items() if base.get(path) != entry]
    removed = [path for path in base if path not in manifest]
    if (len(changed) + len(removed)) * (last - number + 2) > len(manifest):
        return None
    return _Delta(base=number, changed=changed, removed=removed)


def _row(db: Connection, session_id: str, number: int) -> Manifest | _Delta:
    data = _read(db, session_id, number)
    if data.startswith(b"{"):
        return _Delta.model_validate_json(data)
    return {entry.path: entry for entry in _ENTRIES.validate_json(data)}


def _read(db: Connection, session_id: str, number: int) -> bytes:
    if number == EMPTY:
        return b"[]"
    mine = manifests.c.session_id == session_id, manifests.c.number == number
    return zstandard.decompress(db.execute(select(manifests.c.entries).where(*mine)).scalar_one())


def add_upload(db: Connection, session_id: str, number: int, entry: Entry) -> None:
    row = {"session_id": session_id, "number": number, "path": entry.path}
    text = entry.model_dump_json(exclude_defaults=True)
    db.execute(insert(uploads).values(**row, entry=text))
    sizes.count(db, session_id, sizes.of_row(entry.path, text))


def add_shared(
    db: Connection, session_id: str, first: int, changes: Mapping[str, Entry | None]
) -> None:
    """Uploads that are numbered from `first`."""
    rows, size = [], 0
    for number, (path, entry) in enumerate(changes.items(), first):
        fields = dict(entry) if entry else {"path": path, "type": "file", "modified": 0}
        upload = Upload.model_validate({**fields, "shared": True, "deleted": entry is None})
        text = upload.model_dump_json(exclude_defaults=True)
        rows.append({"session_id": session_id, "number": number, "path": path, "entry": text})
        size += sizes.of_row(path, text)
    db.execute(insert(uploads), rows)
    sizes.count(db, session_id, size)


def forget_uploads(db: Connection, session_id: str, path: str) -> dict[int, Upload]:
    """Those of `path` and of all beneath it. Gives them by their numbers."""
    beneath = func.substr(uploads.c.path, 1, len(path) + 1) == f"{path}/"
    named = (uploads.c.path == path) | beneath
    return _remove_uploads(db, session_id, named)


def uploads_after(db: Connection, session_id: str, number: int) -> dict[int, Upload]:
    later = uploads.c.session_id == session_id, uploads.c.number > number
    query = select(uploads.c.number, uploads.c.entry).where(*later).order_by(uploads.c.number)
    return {row.number: Upload.model_validate_json(row.entry) for row in db.execute(query)}


def as_stored(entry: Entry) -> Entry:
    """Without what it says of some sandbox's copy."""
    if entry.newer is None and not entry.missing:
        return entry
    return entry.model_copy(update={"newer": None, "missing": False})


def parents(path: str) -> list[str]:
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names))]


def without(manifest: Manifest, path: str) -> Manifest:
    return {p: e for p, e in manifest.items() if p != path and not p.startswith(f"{path}/")}


def including(manifest: Manifest, entry: Entry) -> Manifest:
    """With `entry` and its folders in it, in place of whatever was in their way."""
    return applied(manifest, [(entry.path, entry)])


def applied(manifest: Manifest, changes: Iterable[tuple[str, Entry | None]]) -> Manifest:
    """After each change in turn. None deletes a path, but a folder only if nothing stays in it."""
    result, emptied = dict(manifest), set[str]()
    for path, entry in changes:
        was_folder = path in result and result[path].type == "directory"
        if entry is None and was_folder:
            emptied.add(path)
        elif entry is None:
            result.pop(path, None)
        else:
            if was_folder and entry.type != "directory":
                result = without(result, path)
            for parent in parents(path):
                if parent not in result or result[parent].type != "directory":
                    result[parent] = Entry(path=parent, type="directory", modified=entry.modified)
            result[path] = entry
            emptied.discard(path)
    if emptied:
        for path in emptied - {p for kept in result.keys() - emptied for p in parents(kept)}:
            result.pop(path, None)
    return result


def differing(a: Manifest, b: Manifest) -> list[str]:
    """The paths at which two directories differ. Time stamps do not count."""

    def alike(one: Entry | None, other: Entry | None) -> bool:
        if not (one and other and one.type == other.type):
            return False
        # Files that were stored before there were digests can only be told apart by size.
        digests = {one.digest, other.digest} - {None}
        return (one.size, one.target) == (other.size, other.target) and len(digests) < 2

    return sorted(path for path in a.keys() | b.keys() if not alike(a.get(path), b.get(path)))


def drop_upload(db: Connection, session_id: str, number: int) -> None:
    _remove_uploads(db, session_id, uploads.c.number == number)


def _remove_uploads(
    db: Connection, session_id: str, chosen: ColumnElement[bool]
) -> dict[int, Upload]:
    removal = delete(uploads).where(uploads.c.session_id == session_id, chosen)
    rows = db.execute(removal.returning(uploads.c.number, uploads.c.entry, sizes.UPLOAD)).all()
    sizes.count(db, session_id, -sum(size for *_, size in rows))
    return {row.number: Upload.model_validate_json(row.entry) for row in rows}


def with_uploads(
    db: Connection, session_id: str, number: int, after: int, last: int | None = None
) -> Manifest:
    """That manifest, with the uploads that came `after` that one, up to the `last`."""
    later = uploads_after(db, session_id, after).items()
    changes = (upload.change for count, upload in later if last is None or count <= last)
    return applied(get(db, session_id, number), changes)
