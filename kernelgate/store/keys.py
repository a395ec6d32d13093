"""API keys, of which only a digest is stored, and the server's own secrets."""

import hashlib
import secrets
import time
import uuid
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from kernelgate.errors import Conflict, NotFound
from kernelgate.store import tables
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import keys

ADMIN = "admin"
_REPLACED = "replaced-admin:"
"""The prefix of a row in `secrets` which only notes that a digest was once the admin's."""


class KeyRecord(NamedTuple):
    """An API key, without its digest."""

    id: str
    name: str
    created_at: float
    revoked_at: float | None
    suspended_until: float | None
    policy: dict[str, Any]
    """The fields in which the key's policy differs from the server's."""

    @property
    def suspended(self) -> bool:
        return time.time() < (self.suspended_until or 0)


_RECORDS = select(*(keys.c[name] for name in KeyRecord._fields))
_GET = Prepared(_RECORDS.where(keys.c.id == bindparam("key")))


def new_token() -> str:
    return f"kg_{secrets.token_urlsafe(32)}"


def create(db: Connection, name: str, token: str) -> KeyRecord:
    if db.scalar(select(keys.c.id).where(keys.c.name == name)):
        raise Conflict(f"there is already a key named {name!r}")
    row = {"id": uuid.uuid4().hex, "name": name, "digest": _digest(token)}
    db.execute(insert(keys).values(**row, created_at=time.time(), policy={}))
    return named(db, name)


def set_admin(db: Connection, token: str) -> None:
    """Sets the admin key's token. The key keeps its id, and so its sessions."""
    admin = keys.c.name == ADMIN
    if replaced := db.scalar(select(keys.c.digest).where(admin)):
        secret(db, _REPLACED + replaced)
        db.execute(update(keys).where(admin), {"digest": _digest(token)})
    else:
        create(db, ADMIN, token)


def is_admin(db: Connection, token: str) -> bool:
    name: str | None = db.scalar(select(keys.c.name).where(keys.c.digest == _digest(token)))
    return name == ADMIN


def was_replaced(db: Connection, token: str) -> bool:
    """Returns whether the token was once the admin's, and has been replaced."""
    noted = select(tables.secrets.c.name).where(tables.secrets.c.name == _REPLACED + _digest(token))
    return db.scalar(noted) is not None and not is_admin(db, token)


def get(db: Connection, key_id: str) -> KeyRecord:
    return KeyRecord(*_GET.all(db, {"key": key_id})[0])


def named(db: Connection, name: str) -> KeyRecord:
    row = db.execute(_RECORDS.where(keys.c.name == name)).first()
    if row is None:
        raise NotFound(f"there is no key named {name!r}")
    return KeyRecord(*row)


def change(db: Connection, key_id: str, /, **values: Any) -> None:
    db.execute(update(keys).where(keys.c.id == key_id), values)


def listing(db: Connection) -> list[KeyRecord]:
    return [KeyRecord(*row) for row in db.execute(_RECORDS.order_by(keys.c.created_at))]


def identify(db: Connection, token: str) -> str | None:
    """Returns the id of the key with this token, or None if it is unknown or revoked."""
    valid = keys.c.digest == _digest(token), keys.c.revoked_at.is_(None)
    key_id: str | None = db.scalar(select(keys.c.id).where(*valid))
    return key_id


def secret(db: Connection, name: str) -> str:
    """Returns the server's random secret of this name, and creates it on first use."""
    value = db.scalar(select(tables.secrets.c.value).where(tables.secrets.c.name == name))
    if value is None:
        value = secrets.token_hex(32)
        db.execute(insert(tables.secrets).values(name=name, value=value))
    return str(value)


def _digest(token: str) -> str:
    # Our tokens are 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
