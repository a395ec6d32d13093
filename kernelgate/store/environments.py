"""Sessions' environment variables, and the secret values that must be hidden from their output.

A session's `environment` column is a revision number that goes up with every change to either. Each
variable has the revision at which it last changed, so a kernel that is at an earlier revision can
be sent only what is new. A token is a secret value in encrypted form.
"""

import base64
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from kernelgate.errors import Conflict
from kernelgate.schemas.environment import (
    MAX_PASSED_SECRET_BYTES,
    MAX_SECRET_BYTES_EVER,
    MAX_SECRETS_EVER,
)
from kernelgate.store import sizes
from kernelgate.store.tables import secret_values, sessions, variables

_PASSED = "passed-"
"""The prefix of the id of a secret that was passed to one command or cell only."""


class VariableRecord(NamedTuple):
    """One environment variable of a session."""

    name: str
    revision: int
    secret: bool
    value: str | None
    """The value, or for a secret the id of its token. It is None once the variable is removed."""


def variables_of(db: Connection, session_id: str) -> list[VariableRecord]:
    query = select(*(variables.c[name] for name in VariableRecord._fields)).order_by(
        variables.c.name
    )
    return [
        VariableRecord(*row)
        for row in db.execute(query.where(variables.c.session_id == session_id))
    ]


def tokens_of(db: Connection, session_ids: Collection[str]) -> dict[str, str]:
    """Returns the sessions' encrypted secret values by their ids."""
    value = secret_values.c
    query = select(value.id, value.token).where(value.session_id.in_(session_ids))
    return {row.id: row.token for row in db.execute(query)}


def next_revision(db: Connection, session_id: str) -> int:
    counted = update(sessions).values(environment=sessions.c.environment + 1)
    counted = counted.where(sessions.c.id == session_id)
    revision: int = db.execute(counted.returning(sessions.c.environment)).scalar_one()
    return revision


def put_variables(db: Connection, session_id: str, changed: Collection[VariableRecord]) -> None:
    if not changed:
        return
    names = [variable.name for variable in changed]
    old = delete(variables).where(variables.c.session_id == session_id, variables.c.name.in_(names))
    removed = db.execute(old.returning(variables.c.name, variables.c.value)).all()
    db.execute(insert(variables), [{"session_id": session_id, **v._asdict()} for v in changed])
    size = sum(sizes.of_row(variable.name, variable.value or "") for variable in changed)
    size -= sum(sizes.of_row(name, value or "") for name, value in removed)
    sizes.count(db, session_id, size)


def add_tokens(db: Connection, session_id: str, tokens: Mapping[str, str]) -> None:
    if new := tokens.keys() - tokens_of(db, [session_id]).keys():
        rows = [{"session_id": session_id, "id": id, "token": tokens[id]} for id in new]
        db.execute(insert(secret_values), rows)
        sizes.count(db, session_id, sum(sizes.of_row(tokens[id]) for id in new))
        next_revision(db, session_id)


def add_passed_tokens(db: Connection, session_id: str, tokens: Mapping[str, str]) -> None:
    """Adds secrets that were passed to one command or cell, and evicts the oldest such secrets.

    A program may pass a new credential to each of its commands, so they cannot all be kept.
    """
    new = {_PASSED + id: token for id, token in tokens.items()}
    had = tokens_of(db, [session_id])
    older = [id for id in had if id.startswith(_PASSED) and id not in new]
    # A Fernet token begins with the time at which it was made.
    older.sort(key=lambda id: base64.urlsafe_b64decode(had[id][:12]), reverse=True)
    room = MAX_PASSED_SECRET_BYTES - sum(map(len, new.values()))
    totals = itertools.accumulate(len(had[id]) for id in older)
    if surplus := [id for id, total in zip(older, totals, strict=True) if total > room]:
        drop_tokens(db, session_id, surplus)
    add_tokens(db, session_id, new)


def check_room(db: Connection, session_id: str) -> None:
    """Raises `Conflict` if the session's variables have had too many secret values."""
    had = tokens_of(db, [session_id])
    tokens = [token for id, token in had.items() if not id.startswith(_PASSED)]
    if len(tokens) > MAX_SECRETS_EVER or sum(map(len, tokens)) > MAX_SECRET_BYTES_EVER:
        raise Conflict(
            f"a session and those that share its files can have {MAX_SECRETS_EVER} secret values "
            f"in their life, of {MAX_SECRET_BYTES_EVER >> 10} KB once encrypted. Start a new one"
        )


def drop_tokens(db: Connection, session_id: str, ids: Collection[str]) -> None:
    value = secret_values.c
    removal = delete(secret_values).where(value.session_id == session_id, value.id.in_(ids))
    tokens = db.scalars(removal.returning(value.token))
    sizes.count(db, session_id, -sum(map(sizes.of_row, tokens)))


def pool(db: Connection, session_ids: Collection[str], also_from: Collection[str]) -> None:
    """Copies to each of these sessions the secrets of the others, and of those in `also_from`.

    Sessions that share files may find each other's secrets in them, and so must hide them all.
    """
    if tokens := tokens_of(db, [*session_ids, *also_from]):
        for session_id in session_ids:
            add_tokens(db, session_id, tokens)


def copy(db: Connection, source_id: str, fork_id: str) -> None:
    """Copies the environment to a fork, with the revision that its checkpoints refer to."""
    if revision := db.scalar(select(sessions.c.environment).where(sessions.c.id == source_id)):
        put_variables(db, fork_id, variables_of(db, source_id))
        add_tokens(db, fork_id, tokens_of(db, [source_id]))
        db.execute(update(sessions).where(sessions.c.id == fork_id).values(environment=revision))
