"""Remembers which stored file each path of a stateful agent's session came from.

LibreChat names all of a conversation's files again with every call. Copying one in a second time
would overwrite what the code has done to it since.
"""

from pydantic import BaseModel

from kernelgate.gateway.librechat.storage import StoredFile, digest
from kernelgate.gateway.routes import RouteContext
from kernelgate.schemas.records import Record

_KIND = "librechat-origin"
_MAX_IDS = 50


class _Origin(BaseModel):
    """Where the file at one path came from."""

    ids: list[str]
    """The ids of the file that was copied in, and of its later states that calls have returned."""
    md5: str | None = None
    """The MD5 of the file that was copied in, until a call returns a later state of it."""


class FileOrigins:
    """The origins of one runtime's files."""

    def __init__(self, context: RouteContext, session_id: str) -> None:
        self._context = context
        self._session_id = session_id

    async def holds(self, path: str, file_id: str, file: StoredFile) -> bool | None:
        """Returns whether the path has that file or what code made of it, or None if unknown.

        LibreChat uploads a file again under a new id after 23 hours, so its bytes count too.
        """
        if not (origin := await self._get(path)):
            return None
        return file_id in origin.ids or (file.md5 is not None and file.md5 == origin.md5)

    async def note_copied(self, path: str, file_id: str, file: StoredFile) -> None:
        await self._put(path, _Origin(ids=[file_id], md5=file.md5))

    async def note_returned(self, path: str, file_id: str) -> None:
        ids = origin.ids if (origin := await self._get(path)) else []
        await self._put(path, _Origin(ids=[*ids[:1], *ids[1:][-_MAX_IDS:], file_id]))

    async def _get(self, path: str) -> _Origin | None:
        record = await self._context.service.records.get(_KIND, self._name(path))
        return _Origin.model_validate_json(record.value) if record else None

    async def _put(self, path: str, origin: _Origin) -> None:
        record = Record(
            kind=_KIND,
            name=self._name(path),
            value=origin.model_dump_json(),
            key_id=self._context.caller.key_id,
            session_id=self._session_id,
        )
        await self._context.service.records.put(record)

    def _name(self, path: str) -> str:
        return digest(self._context.caller, self._session_id, path)
