"""The routes that upload, download, describe and delete files."""

import hashlib
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field, RootModel

from kernelgate.errors import Conflict, InvalidField, Refusal, TooLarge
from kernelgate.gateway.librechat.storage import FileBatch, FileStorage, StoredFile, new_id
from kernelgate.gateway.multipart import Form
from kernelgate.gateway.routes import RouteContext, Routes, Upload
from kernelgate.schemas.server import Download

routes = Routes()

_MAX_PARTS = 1000
_MAX_FORM_BYTES = 256 << 20
_ABOUT_ONE_FILE = (Conflict, InvalidField, TooLarge)


class UploadedFile(BaseModel):
    """What became of one file of a form."""

    status: Literal["success", "error"]
    filename: str
    file_id: str | None = Field(None, serialization_alias="fileId")
    error: str | None = None


class UploadResult(BaseModel):
    """What became of a form's files, and the id under which they are found."""

    message: Literal["success", "partial_success"]
    storage_session_id: str
    session_id: str
    """The same id, under the name that older releases of LibreChat read."""
    files: list[UploadedFile]
    succeeded: int
    failed: int


class FileInfo(BaseModel):
    """A stored file's description."""

    id: str
    storage_session_id: str
    name: str
    """The storage id and the file id. Older releases of LibreChat take both from here."""
    size: int
    last_modified: datetime = Field(serialization_alias="lastModified")
    etag: str | None
    """The MD5 of an upload's bytes."""
    metadata: dict[str, str]


class FileInfoList(RootModel[list[FileInfo]]):
    """The files under one storage id."""


@routes.add("POST", "/librechat/upload")
async def upload_file(context: RouteContext, upload: Upload) -> UploadResult:
    """Store the files of a form, or none if one is refused."""
    return await _store(context, upload, allow_failures=False)


@routes.add("POST", "/librechat/upload/batch")
async def upload_batch(context: RouteContext, upload: Upload) -> UploadResult:
    """Store those files of a form that can be stored."""
    return await _store(context, upload, allow_failures=True)


@routes.add("GET", "/librechat/download/{storage_id}/{file_id}")
async def download_file(context: RouteContext, storage_id: str, file_id: str) -> Download:
    storage = context.gateway.component(FileStorage)
    batch, file = await storage.find(context.caller, storage_id, file_id)
    return await storage.download(context.caller, batch, file)


@routes.add("GET", "/librechat/sessions/{storage_id}/objects/{file_id}")
async def describe_file(context: RouteContext, storage_id: str, file_id: str) -> FileInfo:
    """Describe a file. LibreChat uploads it again if this fails, or shows it to be 23 hours old."""
    batch, _ = await context.gateway.component(FileStorage).find(
        context.caller, storage_id, file_id
    )
    return _info(storage_id, batch, file_id)


@routes.add("GET", "/librechat/files/{storage_id}")
async def list_files(context: RouteContext, storage_id: str) -> FileInfoList:
    batch = await context.gateway.component(FileStorage).batch(context.caller, storage_id)
    return FileInfoList([_info(storage_id, batch, file_id) for file_id in batch.files])


@routes.add("DELETE", "/librechat/files/{storage_id}/{file_id}")
async def delete_file(context: RouteContext, storage_id: str, file_id: str) -> None:
    await context.gateway.component(FileStorage).delete(context.caller, storage_id, file_id)


async def _store(context: RouteContext, upload: Upload, *, allow_failures: bool) -> UploadResult:
    storage = context.gateway.component(FileStorage)
    form = Form(context.headers.get("Content-Type", ""), upload, _MAX_PARTS, _MAX_FORM_BYTES)
    session, storage_id = await storage.begin(context.caller), None
    try:
        results, files = await _receive(context, form, session.id, allow_failures=allow_failures)
        storage_id = await storage.add(context.caller, session.id, files)
    finally:
        await storage.end(context.caller, session.id, purge=storage_id is None)
    return UploadResult(
        message="success" if len(files) == len(results) else "partial_success",
        storage_session_id=storage_id,
        session_id=storage_id,
        files=results,
        succeeded=len(files),
        failed=len(results) - len(files),
    )


async def _receive(
    context: RouteContext, form: Form, session_id: str, *, allow_failures: bool
) -> tuple[list[UploadedFile], dict[str, StoredFile]]:
    """Uploads the form's files. Returns the result of each, and the stored ones by their ids."""
    results: list[UploadedFile] = []
    files: dict[str, StoredFile] = {}
    first_refusal: Refusal | None = None
    read_only = False
    while part := await form.next_part():
        if (name := part.filename) is None:
            read_only |= part.name == "read_only" and await _says_true(form)
            continue
        md5 = hashlib.md5(usedforsecurity=False)
        try:
            if any(file.name == name for file in files.values()):
                raise Conflict(f"the form has two files named {name!r}")
            content = _observed(form.content(), md5.update)
            stored = await context.service.upload(context.caller, session_id, name, content)
        except _ABOUT_ONE_FILE as refusal:
            if not allow_failures or refusal.details.get("field") == "body":
                raise
            first_refusal = first_refusal or refusal
            results.append(UploadedFile(status="error", filename=name, error=str(refusal)))
        else:
            files[file_id := new_id()] = StoredFile(
                name=stored.path, size=stored.size, md5=md5.hexdigest()
            )
            results.append(UploadedFile(status="success", filename=name, file_id=file_id))
    if not files:
        raise first_refusal or InvalidField("file", "the form has none")
    for file in files.values():
        file.read_only = read_only
    return results, files


async def _observed(
    chunks: AsyncIterator[bytes], observe: Callable[[bytes], None]
) -> AsyncIterator[bytes]:
    """Yields the chunks, and shows each to `observe` first."""
    async for chunk in chunks:
        observe(chunk)
        yield chunk


async def _says_true(form: Form) -> bool:
    """Returns whether the present part's content is `true`."""
    text = b""
    async for data in form.content():
        text = (text + data)[:5]
    return text == b"true"


def _info(storage_id: str, batch: FileBatch, file_id: str) -> FileInfo:
    file = batch.files[file_id]
    return FileInfo(
        id=file_id,
        storage_session_id=storage_id,
        name=f"{storage_id}/{file_id}",
        size=file.size,
        last_modified=batch.stored_at,
        etag=file.md5,
        metadata={"original-filename": file.name},
    )
