"""Queries for a key's daily use of the repair loop's model, and for its sessions' jail profiles."""

import time

from sqlalchemy import Connection, select

from kernelgate.schemas.records import Record
from kernelgate.store import records
from kernelgate.store.tables import sessions
from kernelgate.store.usage import DAY_S

_TOKENS = "model-tokens"


def tokens_today(db: Connection, key_id: str) -> int:
    record = records.get(db, _TOKENS, key_id)
    return int(record.value) if record else 0


def add_tokens(db: Connection, key_id: str, count: int) -> None:
    """Adds to the key's model tokens for today (UTC). A negative count is a refund."""
    total = max(tokens_today(db, key_id) + count, 0)
    midnight = (time.time() // DAY_S + 1) * DAY_S
    records.put(db, Record(kind=_TOKENS, name=key_id, value=str(total), expires_at=midnight))


def open_profiles(db: Connection, key_id: str) -> set[str | None]:
    """Returns the jail profiles of the key's open sessions, with None for the server's default."""
    mine = sessions.c.key_id == key_id, sessions.c.ended_at.is_(None)
    return set(db.scalars(select(sessions.c.jail_profile).distinct().where(*mine)))
