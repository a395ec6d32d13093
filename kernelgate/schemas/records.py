"""What the gateway stores for itself."""

from pydantic import BaseModel

CONTINUED = "continued"
"""The kind of record that names, for a session, the one in which a model took its work on."""


class Record(BaseModel, frozen=True):
    kind: str
    name: str
    value: str
    key_id: str | None = None
    """The key that owns it. Whoever reads a record checks this."""
    expires_at: float | None = None
    """In seconds since the epoch. From then on, the record is absent."""
    session_id: str | None = None
    """The session with which it is purged."""


class Document(BaseModel, frozen=True):
    """A session's notebook as a person edits it."""

    revision: int
    notebook: bytes
