"""A manifest lists a working directory, and says where each file's bytes are stored."""

from typing import Annotated, Literal, NamedTuple

import zstandard
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter
from sqlalchemy import Connection, delete, func, insert, select

from kernelgate.schemas.files import MAX_PATH_BYTES, check_path
from kernelgate.store import sizes
from kernelgate.store.tables import manifests, uploads

EMPTY = 0
"""The number of every session's empty manifest, which has no row."""


class Piece(NamedTuple):
    blob: str
    offset: int
    size: int


class Entry(BaseModel, frozen=True):
    path: Annotated[str, AfterValidator(check_path)]
    type: Literal["file", "directory", "link"]
    size: int = Field(0, ge=0)
    mode: int = Field(0o644, ge=0, le=0o777)
    modified: float = Field(allow_inf_nan=False)
    target: str | None = Field(None, max_length=MAX_PATH_BYTES)
    piece: Piece | None = None

    @property
    def stored(self) -> bool:
        """False for a file for which the quota or the disk had no room."""
        return self.piece is not None or self.size == 0


Manifest = dict[str, Entry]
_ENTRIES = TypeAdapter(list[Entry])


def add(db: Connection, session_id: str, manifest: Manifest) -> int:
    last = select(func.max(manifests.c.number)).where(manifests.c.session_id == session_id)
    number = (db.scalar(last) or EMPTY) + 1
    packed = zstandard.compress(_ENTRIES.dump_json(list(manifest.values())))
    db.execute(insert(manifests).values(session_id=session_id, number=number, entries=packed))
    sizes.count(db, session_id, sizes.of_row(packed))
    return number


def get(db: Connection, session_id: str, number: int) -> Manifest:
    if number == EMPTY:
        return {}
    mine = manifests.c.session_id == session_id, manifests.c.number == number
    packed = db.execute(select(manifests.c.entries).where(*mine)).scalar_one()
    return {entry.path: entry for entry in _ENTRIES.validate_json(zstandard.decompress(packed))}


def add_upload(db: Connection, session_id: str, number: int, entry: Entry) -> None:
    row = {"session_id": session_id, "number": number, "path": entry.path}
    text = entry.model_dump_json()
    db.execute(insert(uploads).values(**row, entry=text))
    sizes.count(db, session_id, sizes.of_row(entry.path, text))


def forget_uploads(db: Connection, session_id: str, path: str) -> None:
    """Those of `path` and of all beneath it."""
    beneath = func.substr(uploads.c.path, 1, len(path) + 1) == f"{path}/"
    named = (uploads.c.path == path) | beneath
    removal = delete(uploads).where(uploads.c.session_id == session_id, named)
    sizes.count(db, session_id, -sum(db.scalars(removal.returning(sizes.UPLOAD))))


def uploads_after(db: Connection, session_id: str, number: int) -> dict[int, Entry]:
    later = uploads.c.session_id == session_id, uploads.c.number > number
    query = select(uploads.c.number, uploads.c.entry).where(*later).order_by(uploads.c.number)
    return {row.number: Entry.model_validate_json(row.entry) for row in db.execute(query)}


def parents(path: str) -> list[str]:
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(1, len(names))]


def without(manifest: Manifest, path: str) -> Manifest:
    return {p: e for p, e in manifest.items() if p != path and not p.startswith(f"{path}/")}


def including(manifest: Manifest, entry: Entry) -> Manifest:
    """With `entry` and its folders in it, in place of whatever was in their way."""
    changed = without(manifest, entry.path)
    for parent in parents(entry.path):
        if parent not in changed or changed[parent].type != "directory":
            changed[parent] = Entry(path=parent, type="directory", modified=entry.modified)
    changed[entry.path] = entry
    return changed


def differing(a: Manifest, b: Manifest) -> list[str]:
    """The paths at which two directories differ. Time stamps do not count."""

    def facts(entry: Entry | None) -> object:
        return entry and (entry.type, entry.size, entry.target)

    return sorted(path for path in a.keys() | b.keys() if facts(a.get(path)) != facts(b.get(path)))
