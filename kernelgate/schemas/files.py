"""Files in a session's working directory."""

from datetime import datetime

from pydantic import BaseModel, Field

MAX_PATH_BYTES = 4085
MAX_DEPTH = 256
_MAX_NAME_BYTES = 255


def check_relative(path: str) -> str:
    """Returns the path. Raises unless it is relative, with no empty, `.` or `..` part."""
    if "\0" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise ValueError("must be a relative path with no empty, `.` or `..` part")
    return path


def check_path(path: str) -> str:
    """Returns the path. Raises unless it is a relative path that a sandbox's disk can have."""
    raw = check_relative(path).encode(errors="surrogateescape")
    if len(raw) > _MAX_NAME_BYTES:
        names = raw.split(b"/")
        if max(map(len, names)) > _MAX_NAME_BYTES:
            raise ValueError(f"has a name longer than {_MAX_NAME_BYTES} bytes")
        if len(raw) > MAX_PATH_BYTES or len(names) > MAX_DEPTH:
            raise ValueError(f"is longer than {MAX_PATH_BYTES} bytes or {MAX_DEPTH} names")
    return path


class File(BaseModel):
    """A file in a session's working directory."""

    path: str
    size: int
    mime_type: str
    modified_at: datetime


class FilePage(BaseModel):
    """One page of a session's files."""

    files: list[File]
    next: str | None = Field(description="The value of `after` for the next page.")


class FileQuery(BaseModel):
    """Selects a page of files."""

    after: str = ""
    limit: int = Field(1000, ge=1, le=10_000)


def is_hidden(path: str) -> bool:
    """Returns whether the path is hidden or a cache, and so is no artifact."""
    return any(name.startswith((".", "__pycache__")) for name in path.split("/"))
