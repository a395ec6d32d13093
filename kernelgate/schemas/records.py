"""Records, which routes store for their own use, and the notebook page's documents."""

from pydantic import BaseModel

CONTINUED = "continued"
"""The kind of record that names, for a session, the fork in which a model continued its work."""


class Record(BaseModel, frozen=True):
    """One entry of the key-value store. `kind` and `name` together identify it."""

    kind: str
    name: str
    value: str
    key_id: str | None = None
    """The key that owns the record. Whoever reads a record must check this."""
    expires_at: float | None = None
    """The time from which the record is absent, in seconds since the epoch."""
    session_id: str | None = None
    """The session with which the record is purged."""


class Document(BaseModel, frozen=True):
    """A session's notebook, as the notebook page saved it."""

    revision: int
    notebook: bytes
