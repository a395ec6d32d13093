"""What the page calls a session."""

import asyncio

from pydantic import BaseModel

from kernelgate.gateway.routes import RouteContext
from kernelgate.gateway.ui import ipynb
from kernelgate.schemas.executions import VersionQuery
from kernelgate.schemas.sessions import Session


class Summary(BaseModel):
    """A session's name and first line of code, and the revision of its document."""

    revision: int
    name: str
    first_line: str

    def title(self, session: Session) -> str:
        """Returns the same title as the page's `titleOf`."""
        return self.name or session.conversation_id or self.first_line or "Untitled"


async def read(context: RouteContext, session_id: str) -> Summary:
    history = context.service.history
    document = await history.document(context.caller, session_id)
    notes = await asyncio.to_thread(ipynb.notes, document.notebook) if document else {}
    first = await history.versions(context.caller, session_id, VersionQuery(limit=1, wait=False))
    code = first.versions[0].code if first.versions else ""
    return Summary(
        revision=document.revision if document else 0,
        name=str(notes.get("name") or "")[:256].encode(errors="replace").decode(),
        first_line=code.strip().partition("\n")[0][:100],
    )
