"""The description of one file, folder, link or FIFO, as it is stored and as a relay sends it.

Paths and link targets are text, as `guest.names` escapes them.
"""

from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from kernelgate.guest.names import escape, unescape
from kernelgate.schemas.files import check_path
from kernelgate.store.contents import Piece

FILE_MODE, FOLDER_MODE = 0o644, 0o755

_MAX_TARGET_CHARS = 4 * 4095
_TIMES_NS = range(-(2**63), 2**63)


def check_escaped_path(path: str) -> str:
    check_path(unescape(path))
    return path


class Description(BaseModel, frozen=True):
    path: Annotated[str, AfterValidator(check_escaped_path)]
    type: Literal["file", "directory", "link", "fifo"]
    size: int = Field(0, ge=0)
    mode: int = Field(FILE_MODE, ge=0, le=0o7777)
    modified_ns: int = Field(ge=_TIMES_NS.start, lt=_TIMES_NS.stop)
    target: str | None = Field(None, max_length=_MAX_TARGET_CHARS)
    link_group: str | None = Field(None, max_length=32)
    """Entries with the same label are hard links to one file, and are equal but for their paths."""

    @property
    def modified(self) -> float:
        return self.modified_ns / 10**9


def read_released_form(data: Any) -> Any:
    """Releases up to 4bd0408, and their relays, give `modified` in seconds and escape no name.

    They did not follow changes to a folder's mode, so the one that they give may be out of
    date, and must not lock the folder.
    """
    if not (isinstance(data, dict) and isinstance(data.get("modified"), int | float)):
        return data
    modified_ns = round(Fraction(data["modified"]) * 10**9)
    modified_ns = min(max(modified_ns, _TIMES_NS[0]), _TIMES_NS[-1])
    data = with_escaped_names(data) | {"modified_ns": modified_ns}
    if data.get("type") == "directory" and isinstance(mode := data.get("mode"), int | None):
        data["mode"] = FOLDER_MODE if mode is None else mode | 0o700
    return data


def with_escaped_names(fields: dict[str, Any]) -> dict[str, Any]:
    names = (key for key in ("path", "target", "same_as") if isinstance(fields.get(key), str))
    return fields | {key: escape(fields[key]) for key in names}


class Database(BaseModel, frozen=True):
    """An SQLite database with the commits in its write-ahead log applied."""

    base: str
    """The digest of the database file that they were applied to."""
    pieces: tuple[Piece, ...]
    digest: str


class Entry(Description, frozen=True):
    """The last copy that was stored, and how the sandbox's copy stands to it."""

    piece: Piece | None = None
    """All of a file that was stored before there were chunks."""
    chunked: tuple[Piece, ...] = ()
    digest: str | None = None
    """Of the whole file."""
    database: Database | None = None
    """Only for a write-ahead log: what a download of its database gives."""
    newer: float | None = None
    """When the sandbox's copy was found to have changes that could not be stored."""
    missing: bool = False
    """Whether the stored copy could not be put into the sandbox."""

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return (self.piece,) if self.piece else self.chunked

    @property
    def blobs(self) -> set[str]:
        """The blobs that must be kept for as long as this entry is."""
        pieces = (*self.pieces, *(self.database.pieces if self.database else ()))
        return {piece.blob for piece in pieces if not piece.is_hole}

    @property
    def data_size(self) -> int:
        """The size without a sparse file's holes."""
        return self.size - sum(piece.size for piece in self.chunked if piece.is_hole)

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
    replaced: str | None = None
    """The `fingerprint` of what a shared change replaced. Releases up to 4bd0408 recorded none."""
    undo: bool = False
    """It is no new write: a rollback took back the write that `replaced` names."""

    _upgrade = model_validator(mode="before")(read_released_form)

    @property
    def change(self) -> tuple[str, Entry | None]:
        fields = {name: getattr(self, name) for name in Entry.model_fields}
        return self.path, None if self.deleted else Entry.model_construct(**fields)


Manifest = dict[str, Entry]
"""A working directory, by path."""


def as_stored(entry: Entry) -> Entry:
    """Without what it says of some sandbox's copy."""
    if entry.newer is None and not entry.missing:
        return entry
    return entry.model_copy(update={"newer": None, "missing": False})


def fingerprint(entry: Entry | None) -> str:
    """Tells the stored states of one path apart. It is empty where nothing is stored."""
    if not (entry and entry.stored):
        return ""
    if entry.type == "directory":
        return f"directory {entry.mode:o}"
    return f"{entry.type} {entry.mode:o} {entry.modified_ns} {entry.digest} {entry.link_group}"
