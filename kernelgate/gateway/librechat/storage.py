"""The ids by which LibreChat knows files, and the sessions that hold them until they expire.

What LibreChat calls a storage session is one record here. Its name holds a digest of the key and
the user, so nobody else can find it.
"""

import asyncio
import contextlib
import hashlib
import logging
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime

from pydantic import BaseModel

from kernelgate.errors import KernelgateError, NotFound
from kernelgate.gateway.librechat import folders
from kernelgate.schemas import operations as op
from kernelgate.schemas.records import Record
from kernelgate.schemas.server import Download
from kernelgate.schemas.sessions import Caller, Session, SessionRequest
from kernelgate.service.interface import Service

_FILES = "librechat-files"
_DELETED = "librechat-deleted"
"""Each deleted file has a record of its own, so that two deletes cannot undo each other."""
_EXPIRY = "librechat-expiry"
"""Such a record is named by when its session is to be purged, so the due ones come first."""
_PURGE_EVERY_S = 60

log = logging.getLogger(__name__)


class StoredFile(BaseModel):
    """One file that LibreChat can name."""

    name: str
    size: int
    read_only: bool = False
    artifact: int | None = None
    """The index of the file's artifact, if it was made in a runtime, where it may change."""
    md5: str | None = None
    """An upload's MD5. If it matches LibreChat's own, LibreChat does not upload the file again."""


class FileBatch(BaseModel):
    """The files of one upload or one call, by their ids."""

    session_id: str
    execution_id: str | None
    """The execution whose artifacts the files are, if the session is a runtime."""
    stored_at: datetime
    files: dict[str, StoredFile]


def new_id() -> str:
    """Returns a random id in the only form that LibreChat takes: 21 URL-safe characters."""
    return secrets.token_urlsafe(16)[:21]


def digest(caller: Caller, *names: str) -> str:
    """Returns a record's name that only this key and user can arrive at."""
    return hashlib.sha256(repr((caller.key_id, caller.user, *names)).encode()).hexdigest()[:40]


async def _no_bytes() -> AsyncIterator[bytes]:
    yield b""


class FileStorage:
    """Keeps batches of files for `retention_s`, and finds them by LibreChat's ids."""

    def __init__(self, service: Service, retention_s: float) -> None:
        self._service = service
        self._records = service.records
        self._retention_s = retention_s

    async def begin(self, caller: Caller) -> Session:
        """Starts a session for one upload or one call. It is purged in time, whatever happens."""
        # Like a run, it is bound by the key's quotas, and not by a model's hourly budget.
        owner = caller.model_copy(update={"is_model": False})
        session = await self._service.call(owner, op.CreateSession(SessionRequest(undo="off")))
        name = f"{int(time.time() + self._retention_s):012d}{session.id.replace('-', '')}"
        await self._records.put(
            Record(kind=_EXPIRY, name=name, value="", key_id=caller.key_id, session_id=session.id)
        )
        return session

    async def end(self, caller: Caller, session_id: str, *, purge: bool = False) -> None:
        with contextlib.suppress(NotFound):
            await self._service.call(caller, op.EndSession(session_id, purge=purge, save=False))

    async def add(
        self,
        caller: Caller,
        session_id: str,
        files: Mapping[str, StoredFile],
        execution_id: str | None = None,
    ) -> str:
        """Records the session's files as a batch, and returns its storage id."""
        storage_id, now = new_id(), datetime.now(UTC)
        if files:
            batch = FileBatch(
                session_id=session_id, execution_id=execution_id, stored_at=now, files=dict(files)
            )
            await self._put(caller, batch, _FILES, [storage_id], batch.model_dump_json())
        return storage_id

    async def batch(self, caller: Caller, storage_id: str) -> FileBatch:
        """Returns the batch, without the files that were deleted."""
        batch = await self._load(caller, storage_id)
        batch.files = {
            file_id: file
            for file_id, file in batch.files.items()
            if not await self._is_deleted(caller, storage_id, file_id)
        }
        return batch

    async def find(
        self, caller: Caller, storage_id: str, file_id: str
    ) -> tuple[FileBatch, StoredFile]:
        batch = await self._load(caller, storage_id)
        if file_id not in batch.files or await self._is_deleted(caller, storage_id, file_id):
            raise NotFound(f"there is no file {file_id[:64]!r}")
        return batch, batch.files[file_id]

    async def download(self, caller: Caller, batch: FileBatch, file: StoredFile) -> Download:
        history = self._service.history
        if folders.is_marker(file.name, file.size):
            return Download(file.name, "application/octet-stream", 0, _no_bytes())
        if batch.execution_id and file.artifact is not None:
            return await history.artifact(caller, batch.execution_id, file.artifact)
        return await history.download(caller, batch.session_id, file.name)

    async def copy(
        self, caller: Caller, batch: FileBatch, file: StoredFile, session_id: str, path: str
    ) -> None:
        if batch.execution_id or folders.is_marker(file.name, file.size):
            chunks = (await self.download(caller, batch, file)).chunks
            await self._service.upload(caller, session_id, path, chunks)
        else:
            await self._service.call(
                caller, op.CopyFile(session_id, path, batch.session_id, file.name)
            )

    async def delete(self, caller: Caller, storage_id: str, file_id: str) -> None:
        """Deletes a file, and purges its session once that holds no other and is no runtime."""
        batch, _ = await self.find(caller, storage_id, file_id)
        await self._put(caller, batch, _DELETED, [storage_id, file_id], "")
        with contextlib.suppress(NotFound):
            if not (batch.execution_id or (await self.batch(caller, storage_id)).files):
                await self.end(caller, batch.session_id, purge=True)

    async def keep_purging(self) -> None:
        """Purges expired sessions until it is cancelled. Every gateway does, so one may be gone."""
        while True:
            await asyncio.sleep(min(_PURGE_EVERY_S, self._retention_s))
            try:
                now = f"{int(time.time()):012d}"
                async for record in self._records.scan(_EXPIRY):
                    if record.name[: len(now)] >= now:
                        break
                    await self._purge(record)
            except KernelgateError as error:
                log.warning("LibreChat's expired files could not be listed: %s", error)

    async def _purge(self, record: Record) -> None:
        assert record.key_id and record.session_id
        try:
            await self.end(Caller(key_id=record.key_id), record.session_id, purge=True)
        except KernelgateError as error:
            log.warning("session %s has expired, but is not purged: %s", record.session_id, error)

    async def _load(self, caller: Caller, storage_id: str) -> FileBatch:
        if not (record := await self._records.get(_FILES, digest(caller, storage_id))):
            raise NotFound(f"there are no files under {storage_id[:64]!r}. They may have expired")
        return FileBatch.model_validate_json(record.value)

    async def _is_deleted(self, caller: Caller, storage_id: str, file_id: str) -> bool:
        return await self._records.get(_DELETED, digest(caller, storage_id, file_id)) is not None

    async def _put(
        self, caller: Caller, batch: FileBatch, kind: str, ids: list[str], value: str
    ) -> None:
        record = Record(
            kind=kind,
            name=digest(caller, *ids),
            value=value,
            key_id=caller.key_id,
            session_id=batch.session_id,
            expires_at=batch.stored_at.timestamp() + self._retention_s,
        )
        await self._records.put(record)
