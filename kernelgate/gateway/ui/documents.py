"""A session's document: the notebook as a person edits it."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel, Field

from kernelgate.errors import InvalidField, Refusal, Stale, TooLarge
from kernelgate.gateway.routes import RouteContext, Routes, Upload
from kernelgate.gateway.ui import ipynb, summaries
from kernelgate.gateway.ui.ipynb import NOTES_KEY, Json
from kernelgate.schemas import operations as op
from kernelgate.schemas.executions import Name
from kernelgate.schemas.limits import Strict
from kernelgate.schemas.records import Document
from kernelgate.schemas.server import Download
from kernelgate.schemas.sessions import Session, SessionRequest
from kernelgate.service.interface import Service

MAX_BYTES = 64 << 20

routes = Routes()


class Saved(BaseModel):
    """The revision that a document has after it was saved."""

    revision: int

    @property
    def etag(self) -> str:
        return f'"{self.revision}"'


class DocumentChange(Strict):
    """A document's new cells and metadata. A cell that has not changed is only its id."""

    cells: list[str | dict[str, Any]]
    metadata: dict[str, Any] = Field(default_factory=dict)


class ImportQuery(BaseModel):
    """The name and the language of an imported notebook's session."""

    name: Name | None = Field(None, description="What the session list calls it.")
    language: Name | None = Field(None, description="By default the notebook's own.")


class NeedsRevision(Refusal):
    """A request to save a document did not say which revision it replaces."""

    status = 428
    code = "precondition_required"


@routes.add("GET", "/v1/sessions/{id}/document")
async def get_document(context: RouteContext, id: str) -> Download:
    """Get the notebook as a person edits it. Its revision is the ETag, and 0 while it is empty."""
    document = await _load(context, id)
    return _download(f"{id}.ipynb", document.notebook, Saved(revision=document.revision).etag)


@routes.add("PUT", "/v1/sessions/{id}/document")
async def save_document(context: RouteContext, id: str, upload: Upload) -> Saved:
    """Replace the document with an `.ipynb`. `If-Match` names the revision that was edited."""
    revision = _check_revision(context, await _load(context, id))
    return await _save(
        context, id, await asyncio.to_thread(ipynb.read, await _read_body(upload)), revision
    )


@routes.add("PATCH", "/v1/sessions/{id}/document")
async def change_document(context: RouteContext, id: str, upload: Upload) -> Saved:
    """Save `{"cells", "metadata"}` as PUT does. An id stands for a cell that has not changed, and
    keys that `metadata` lacks are kept.
    """
    document = await _load(context, id)
    revision = _check_revision(context, document)
    notebook = await asyncio.to_thread(_apply_change, document.notebook, await _read_body(upload))
    return await _save(context, id, notebook, revision)


@routes.add("GET", "/v1/sessions/{id}/document/export")
async def export_document(context: RouteContext, id: str) -> Download:
    """Download the document as Jupyter would save it, without the page's own notes."""
    document, session = (
        await _load(context, id),
        await context.service.session(context.caller, id),
    )
    kernel = next((k for k in context.service.languages() if k.language == session.language), None)

    def write() -> bytes:
        notebook = json.loads(document.notebook)
        if kernel:
            spec = {"name": kernel.kernel_name, "display_name": kernel.spec["display_name"]}
            notebook["metadata"].setdefault("kernelspec", {**spec, "language": kernel.language})
        return ipynb.exported(notebook)

    title = (await summaries.read(context, id)).title(session)
    name = re.sub(r"[/\x00-\x1f\ud800-\udfff]", "-", title)[:200]
    return _download(f"{name}.ipynb", await asyncio.to_thread(write))


@routes.add("POST", "/v1/notebooks", status=201)
async def import_notebook(context: RouteContext, query: ImportQuery, upload: Upload) -> Session:
    """Start an interactive session whose document is this `.ipynb`. No cell is run."""
    notebook = await asyncio.to_thread(ipynb.read, await _read_body(upload))
    for cell in notebook["cells"]:
        cell["metadata"].pop(NOTES_KEY, None)
    notebook["metadata"][NOTES_KEY] = {"name": query.name} if query.name else {}
    language = query.language or _language(notebook["metadata"], context.service)
    request = SessionRequest(
        language=language,
        interactive=True,
        undo=context.gateway.settings.checkpoints.model_and_notebook_undo,
    )
    session = await context.call(op.CreateSession(request))
    try:
        await _save(context, session.id, notebook, 0)
    except Exception:
        await context.call(op.EndSession(session.id, purge=True))
        raise
    return session


async def _load(context: RouteContext, id: str) -> Document:
    document = await context.service.history.document(context.caller, id)
    return document or Document(revision=0, notebook=ipynb.stored(ipynb.empty()))


def _check_revision(context: RouteContext, document: Document) -> int:
    """Returns the document's revision, or refuses unless `If-Match` names it."""
    given = context.headers.get("If-Match")
    if given is None and document.revision:
        raise NeedsRevision("send `If-Match` with the ETag of the document that was edited")
    # A proxy that compresses a reply marks its tag as weak.
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in (given or "*").split(",")}
    if not tags & {"*", str(document.revision)}:
        raise Stale("the document was changed in the meantime", revision=document.revision)
    return document.revision


async def _read_body(upload: Upload) -> bytes:
    body = bytearray()
    async for chunk in upload:
        body += chunk
        _check_size(len(body))
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"the notebook is over {MAX_BYTES >> 20} MB. Clear some of its outputs")


def _apply_change(document: bytes, body: bytes) -> Json:
    """Returns the stored notebook with the `DocumentChange` in `body` applied."""
    notebook: Json = json.loads(document)
    change = DocumentChange.model_validate(ipynb.parse(body))
    unchanged = {cell["id"]: cell for cell in notebook["cells"]}
    taken = {cell for cell in change.cells if isinstance(cell, str)}
    notebook["metadata"] |= change.metadata
    notebook["cells"] = []
    for number, cell in enumerate(change.cells, 1):
        if isinstance(cell, dict):
            notebook["cells"].append(ipynb.read_cell(cell, number, taken))
        elif cell in unchanged:
            notebook["cells"].append(unchanged.pop(cell))
        else:
            raise InvalidField("cells", f"{cell[:64]!r} is no cell's id, or is given twice")
    return notebook


async def _save(context: RouteContext, id: str, notebook: Json, revision: int) -> Saved:
    raw = await asyncio.to_thread(ipynb.stored, notebook)
    _check_size(len(raw))
    return Saved(revision=await context.call(op.SaveDocument(id, raw, revision)))


def _language(metadata: Json, service: Service) -> str | None:
    """Returns the notebook's language, or None if it names none.

    Its kernel's name counts last, since that is often only the name of an environment.
    """

    def said(part: str, field: str) -> str:
        found = metadata.get(part)
        return str(found.get(field) or "").lower() if isinstance(found, dict) else ""

    language = said("kernelspec", "language") or said("language_info", "name")
    if name := language.rstrip("0123456789. ") or said("kernelspec", "name"):
        with contextlib.suppress(InvalidField):
            return service.language(name).language
    if language:
        offered = ", ".join(kernel.language for kernel in service.languages())
        problem = f"the notebook is in {language[:40]}, and this server runs {offered}"
        refusal = InvalidField("language", problem)
        refusal.details["language"] = language[:40]
        raise refusal
    return None


def _download(name: str, body: bytes, etag: str | None = None) -> Download:
    async def chunks() -> AsyncIterator[bytes]:
        for start in range(0, len(body), 1 << 20):
            yield body[start : start + (1 << 20)]

    return Download(name, "application/x-ipynb+json", len(body), chunks(), etag)
