"""Version rows. One is reserved when its cell starts, and shown once the cell has finished."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    Connection,
    Integer,
    Select,
    bindparam,
    insert,
    literal_column,
    select,
    update,
)

from kernelgate.errors import NotFound
from kernelgate.schemas.executions import UNFINISHED, Status, VersionQuery
from kernelgate.store.executions import Kind
from kernelgate.store.prepared import Prepared
from kernelgate.store.tables import executions, versions

PENDING = "it is being stored"


class Files(NamedTuple):
    manifest: int
    uploads: int
    """The count of uploads that the manifest includes."""


@dataclass(frozen=True)
class VersionRecord:
    session_id: str
    version: int
    parent: int
    """The version before it in the history, or 0."""
    base: int
    """The version whose state it ran on, or 0. Behind `parent` after a crash or a restart."""
    snippet: str | None
    execution_id: str
    manifest: int
    uploads: int
    created_at: float
    state_of: int | None
    """The version whose variables it left, if not its own: after a crash, or 0 for a restart."""
    no_checkpoint: str | None
    """Why its checkpoint was not stored, or `PENDING`."""
    rebuilt: bool
    """Its checkpoint was taken after a replay."""
    start_manifest: int | None
    """The files that it began with: its parent's, and what has changed them between the cells.

    None for an attempt, a restart, and what an earlier release stored.
    """
    start_uploads: int | None
    """The count of uploads that those include."""
    code: str
    status: Status
    timeout_s: float
    kind: Kind
    is_command: bool

    @property
    def state(self) -> int:
        """The version whose checkpoint restores it, or 0 for a fresh kernel."""
        return self.version if self.state_of is None else self.state_of

    @property
    def start(self) -> Files | None:
        if self.start_manifest is None or self.start_uploads is None:
            return None
        return Files(self.start_manifest, self.start_uploads)


_INSERT = Prepared(insert(versions))
_CHANGE = Prepared(
    update(versions).where(
        versions.c.session_id == bindparam("session"), versions.c.version == bindparam("number")
    )
)


def _lineage(by: str) -> Select[int]:
    mine = versions.c.session_id == bindparam("session"), versions.c.version > bindparam("after")
    step = select(versions.c.version, versions.c[by].label("before")).where(*mine)
    head = step.add_columns(literal_column("1", Integer).label("depth"))
    line = head.where(versions.c.version == bindparam("head")).cte(recursive=True)
    earlier = step.add_columns(line.c.depth + 1).where(versions.c.version == line.c.before)
    return select(line.union_all(earlier.where(line.c.depth < bindparam("most"))).c.version)


_LINEAGE = {by: _lineage(by) for by in ("parent", "base")}


def _finished(session_id: str) -> Select[*tuple[Any, ...]]:
    return (
        select(
            versions,
            executions.c.code,
            executions.c.status,
            executions.c.timeout_s,
            executions.c.kind,
            executions.c.command.is_not(None).label("is_command"),
        )
        .join(executions, executions.c.id == versions.c.execution_id)
        .where(versions.c.session_id == session_id, executions.c.status.not_in(UNFINISHED))
    )


def add(db: Connection, **values: Any) -> None:
    _INSERT.run(db, values)


def change(db: Connection, session_id: str, version: int, /, **values: Any) -> None:
    _CHANGE.run(db, {"session": session_id, "number": version, **values})


def get(db: Connection, session_id: str, version: int) -> VersionRecord:
    row = db.execute(_finished(session_id).where(versions.c.version == version)).first()
    if row is None:
        raise NotFound(f"the session has no version {version}")
    return VersionRecord(*row)


def page(db: Connection, session_id: str, query: VersionQuery) -> list[VersionRecord]:
    """Oldest first, and one more than the limit if there is another page."""
    found = _finished(session_id).where(versions.c.version > query.after)
    if query.snippet:
        found = found.where(versions.c.snippet == query.snippet)
    found = found.order_by(versions.c.version).limit(query.limit + 1)
    return [VersionRecord(*row) for row in db.execute(found)]


def previous_of_snippet(db: Connection, version: VersionRecord) -> int | None:
    previous: int | None = db.scalar(
        select(versions.c.version)
        .where(versions.c.session_id == version.session_id, versions.c.snippet == version.snippet)
        .where(versions.c.version < version.version)
        .order_by(versions.c.version.desc())
        .limit(1)
    )
    return previous


def outcome_before(db: Connection, session_id: str, version: int) -> str | None:
    """Of the cell that ran before this one, on whichever branch."""
    query = _finished(session_id).where(versions.c.version == version - 1)
    outcome: str | None = db.scalar(query.with_only_columns(executions.c.outcome))
    return outcome


def lineage(
    db: Connection,
    session_id: str,
    version: int,
    by: Literal["parent", "base"],
    *,
    after: int = 0,
    limit: int = 2**31 - 1,
) -> list[int]:
    """`version` and all that led to it, oldest first: the last `limit` of those above `after`.

    Only the rows that it gives are read.
    """
    values = {"session": session_id, "head": version, "after": after, "most": limit}
    return sorted(db.scalars(_LINEAGE[by], values))


def start_of(db: Connection, session_id: str, version: int) -> tuple[int, int, int]:
    """The base, manifest and count of uploads that an unfinished cell began with."""
    mine = versions.c.session_id == session_id, versions.c.version == version
    query = select(versions.c.base, versions.c.manifest, versions.c.uploads).where(*mine)
    return db.execute(query).tuples().one()


def pending(db: Connection, session_id: str, among: Collection[int]) -> list[int]:
    mine = versions.c.session_id == session_id, versions.c.version.in_(among)
    return list(
        db.scalars(select(versions.c.version).where(*mine, versions.c.no_checkpoint == PENDING))
    )


def give_up_pending(db: Connection, session_id: str | None, why: str) -> None:
    """Precondition: no checkpoint of that session, or of any, is on its way to the store."""
    pending = update(versions).where(versions.c.no_checkpoint == PENDING).values(no_checkpoint=why)
    db.execute(pending.where(versions.c.session_id == session_id) if session_id else pending)
