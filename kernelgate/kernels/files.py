"""A kernel's working directory, reached through its relay."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from kernelgate.errors import SandboxError
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.kernels.link import Death, Link
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.store.manifests import Description

_RELAY_DEADLINE_S = 60
_FILE_REPLY: TypeAdapter[FileReply | None] = TypeAdapter(FileReply | None)


Reason = Literal["count", "size", "name", "unreadable"]
Sink = Callable[[bytes], Awaitable[None]]


class Change(Description, frozen=True):
    unchanged: tuple[tuple[int, int], ...] = ()
    """The start and end of each stretch that is as it was, and so was not sent."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        edges = [0, *(edge for stretch in self.unchanged for edge in stretch), self.size]
        if edges != sorted(edges) or (self.size and self.type != "file"):
            raise ValueError("its sizes do not add up")
        return self

    @property
    def sent(self) -> int:
        return self.size - sum(end - start for start, end in self.unchanged)


class Changes(BaseModel):
    changed: list[Change]
    removed: list[str]
    skipped: int = Field(ge=0)
    """How many entries the relay could not send."""
    stale: list[str] = []
    """Those of them that it has sent before."""
    reasons: dict[str, Reason] | None = Field(None, max_length=100)
    """For a few of them. None from a relay of the first release, which lives on in checkpoints."""


class KernelFiles:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._sink: Sink | None = None

    async def scan(self, sink: Sink, again: Collection[str] = ()) -> Changes:
        """What changed in the working directory. `sink` gets the changed bytes, end to end.

        The files in `again` are sent whole, changed or not. An old relay ignores that.
        """
        return await self._scan(sink, again, self._link.sandbox.spec.disk_mb << 20)

    async def scan_all(self, sink: Sink) -> Changes:
        """Make an old relay send every file: it forgets those for which a scan has no room."""
        known = (await self._scan(sink, (), -1)).removed
        changes = await self.scan(sink)
        changes.removed = sorted(set(known) - {change.path for change in changes.changed})
        return changes

    async def _scan(self, sink: Sink, again: Collection[str], max_bytes: int) -> Changes:
        received = 0

        async def counted(data: bytes) -> None:
            nonlocal received
            received += len(data)
            if received > max_bytes:
                raise FrameError("it sent more files than its disk holds")
            await sink(data)

        self._sink = counted
        try:
            deadline_s = _RELAY_DEADLINE_S + (max_bytes >> 22)
            parts = [json.dumps(list(again), ensure_ascii=False).encode()] if again else []
            reply = await self._link.request(
                "scan", parts, deadline_s=deadline_s, max_bytes=max_bytes
            )
            changes = Changes.model_validate_json(reply)
            sent = sum(change.sent for change in changes.changed)
            if sent != received or sum(c.size for c in changes.changed) > max(max_bytes, 0):
                raise ValueError
        except asyncio.CancelledError:
            # The relay would take the lost answer for known, and never report those changes again.
            self._link.die(Death("stopped", "the kernel was stopped while its files were read"))
            raise
        except (ValidationError, ValueError) as error:
            self._link.die(Death("garbled", "the sandbox sent a false list of its files"))
            raise SandboxError("the sandbox sent a false list of its files") from error
        finally:
            self._sink = None
        return changes

    async def write(self, entry: Description, offset: int, data: bytes) -> None:
        fields = {
            "entry": entry.model_dump(include=set(Description.model_fields)),
            "offset": offset,
        }
        await self._link.request("write", [data], deadline_s=_RELAY_DEADLINE_S, **fields)

    async def remove(self, path: str) -> None:
        await self._link.request("remove", deadline_s=_RELAY_DEADLINE_S, path=path)

    async def call(self, call: FileCall) -> FileReply | None:
        """On any path in the sandbox. None from a relay that is older than these calls."""
        parts = [call.model_dump_json(exclude={"data"}).encode(), call.data]
        reply = await self._link.request("filesystem", parts, deadline_s=_RELAY_DEADLINE_S)
        try:
            return _FILE_REPLY.validate_json(reply)
        except ValidationError as error:
            self._link.die(Death("garbled", "the sandbox sent a false account of its files"))
            raise SandboxError("the sandbox sent a false account of its files") from error

    async def on_frame(self, frame: Frame) -> None:
        if not (self._sink and frame.parts):
            raise FrameError("it sent a frame out of turn")
        await self._sink(frame.parts[0])
