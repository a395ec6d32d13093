"""Files in a session's working directory."""

from datetime import datetime

from pydantic import BaseModel, Field

MAX_PATH_BYTES = 512
_MAX_NAME_BYTES = 255


def check_path(path: str) -> str:
    """Accept only a relative path that stays inside, judged by component."""
    for name in path.split("/"):
        if name in ("", ".", "..") or "\0" in name:
            raise ValueError("must be a relative path with no empty, `.` or `..` part")
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"has a name longer than {_MAX_NAME_BYTES} bytes")
    if len(path.encode()) > MAX_PATH_BYTES:
        raise ValueError(f"is longer than {MAX_PATH_BYTES} bytes")
    return path


class File(BaseModel):
    path: str
    size: int
    mime_type: str
    modified_at: datetime


class FilePage(BaseModel):
    files: list[File]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class FileQuery(BaseModel):
    after: str = ""
    limit: int = Field(1000, ge=1, le=10_000)
