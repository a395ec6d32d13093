"""API keys, of which only a digest is stored, and the server's own secrets."""

import hashlib
import secrets
import time
import uuid
from typing import NamedTuple

from sqlalchemy import Connection, insert, select, update

from kernelgate.errors import Conflict, NotFound
from kernelgate.store import tables
from kernelgate.store.tables import keys

ADMIN = "admin"


class KeyRecord(NamedTuple):
    name: str
    created_at: float
    revoked_at: float | None


def new_token() -> str:
    return f"kg_{secrets.token_urlsafe(32)}"


def create(db: Connection, name: str, token: str) -> None:
    if db.scalar(select(keys.c.id).where(keys.c.name == name)):
        raise Conflict(f"there is already a key named {name!r}")
    row = {"id": uuid.uuid4().hex, "name": name, "digest": _digest(token)}
    db.execute(insert(keys).values(**row, created_at=time.time()))


def set_admin(db: Connection, token: str) -> None:
    """A new admin token keeps the key's id, and so its sessions."""
    if not db.execute(
        update(keys).where(keys.c.name == ADMIN), {"digest": _digest(token)}
    ).rowcount:
        create(db, ADMIN, token)


def revoke(db: Connection, name: str) -> None:
    if not db.execute(
        update(keys).where(keys.c.name == name), {"revoked_at": time.time()}
    ).rowcount:
        raise NotFound(f"there is no key named {name!r}")


def listing(db: Connection) -> list[KeyRecord]:
    query = select(keys.c.name, keys.c.created_at, keys.c.revoked_at).order_by(keys.c.created_at)
    return [KeyRecord(*row) for row in db.execute(query)]


def identify(db: Connection, token: str) -> str | None:
    valid = keys.c.digest == _digest(token), keys.c.revoked_at.is_(None)
    key_id: str | None = db.scalar(select(keys.c.id).where(*valid))
    return key_id


def is_valid(db: Connection, key_id: str) -> bool:
    return bool(
        db.scalar(select(keys.c.id).where(keys.c.id == key_id, keys.c.revoked_at.is_(None)))
    )


def secret(db: Connection, name: str) -> str:
    """Made on first use."""
    value = db.scalar(select(tables.secrets.c.value).where(tables.secrets.c.name == name))
    if value is None:
        value = secrets.token_hex(32)
        db.execute(insert(tables.secrets).values(name=name, value=value))
    return str(value)


def _digest(token: str) -> str:
    # Our tokens are 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
