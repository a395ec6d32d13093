"""Document rows: each session's notebook, as the notebook page saved it."""

import time

from sqlalchemy import Connection, delete, insert, select

from kernelgate.errors import Stale
from kernelgate.schemas.records import Document
from kernelgate.store import sessions, sizes
from kernelgate.store.tables import documents


def get(db: Connection, session_id: str) -> Document | None:
    row = db.execute(select(documents).where(documents.c.session_id == session_id)).first()
    return Document(revision=row.revision, notebook=row.notebook) if row else None


def replace(db: Connection, session_id: str, notebook: bytes, revision: int) -> int:
    """Stores the notebook, and returns its new revision.

    `revision` is the one that the client edited, or 0 if there was none. It must still be current.
    """
    mine = documents.c.session_id == session_id
    stored = select(documents.c.revision, sizes.DOCUMENT).where(mine)
    current, size = db.execute(stored).first() or (0, 0)
    if current != revision:
        raise Stale("the document was changed in the meantime", revision=current)
    db.execute(delete(documents).where(mine))
    row = {"session_id": session_id, "revision": revision + 1, "notebook": notebook}
    db.execute(insert(documents), row)
    sizes.count(db, session_id, sizes.of_row(notebook) - size)
    sessions.change(db, session_id, active_at=time.time())
    return revision + 1
