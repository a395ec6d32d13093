"""A kernel's working directory, reached through its relay."""

import asyncio
import contextlib
import errno
import json
from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.names import escape, unescape
from kernelgate.guest.scan import MAX_HOLE_BYTES
from kernelgate.kernels.capabilities import Capabilities
from kernelgate.kernels.link import REPLY_TIMEOUT_S, Death, GuestError, Link
from kernelgate.schemas.filesystem import FileCall, FileReply
from kernelgate.store.entries import Description, Entry, read_released_form, with_escaped_names

_MAX_LISTING_BYTES = 64 << 20
_PARSED_INLINE_BYTES = 64 << 10


Reason = Literal["count", "size", "name", "unreadable"]
Sink = Callable[[bytes], Awaitable[None]]
Stretches = tuple[tuple[int, int], ...]
"""The start and end of each."""
RelayPath = Annotated[str, BeforeValidator(lambda path: escape(str(path)))]
"""A relay names files as its disk does, with surrogate escapes for bytes that are not UTF-8."""


class Change(Description, frozen=True):
    unchanged: Stretches = ()
    """These are as they were, and so were not sent."""
    holes: Stretches = ()
    same_as: str | None = None
    """Another name of the same file, under which its size and bytes were given."""

    @model_validator(mode="before")
    @classmethod
    def _escape_names(cls, data: Any) -> Any:
        is_current = isinstance(data, dict) and "modified_ns" in data
        return with_escaped_names(data) if is_current else read_released_form(data)

    @model_validator(mode="after")
    def _check(self) -> Self:
        stretches = sorted((*self.unchanged, *self.holes))
        edges = [0, *(edge for stretch in stretches for edge in stretch), self.size]
        if edges != sorted(edges) or (self.size and (self.type != "file" or self.same_as)):
            raise ValueError("its sizes do not add up")
        if (self.type == "link") != bool(self.target):
            raise ValueError("a link, and nothing else, has a target")
        return self

    @property
    def data_size(self) -> int:
        return self.size - sum(end - start for start, end in self.holes)

    @property
    def sent(self) -> int:
        return self.data_size - sum(end - start for start, end in self.unchanged)


class Changes(BaseModel):
    changed: list[Change]
    databases: list[Change] | None = None
    """SQLite databases with their logs applied, as changes to the files that `changed` leaves.

    None from a relay of release 4bd0408 or before.
    """
    removed: list[RelayPath]
    skipped: int = Field(ge=0)
    """How many entries the relay could not send."""
    stale: list[RelayPath] = []
    """Those of them that it has sent before."""
    reasons: dict[RelayPath, Reason] | None = Field(None, max_length=100)
    """For a few of them. None from a relay of the first release, which lives on in checkpoints."""


class _Incoming:
    """One scan as it arrives: the changed bytes, and the listing that accounts for them."""

    def __init__(self, sink: Sink, max_bytes: int) -> None:
        self.listing = bytearray()
        self._sink = sink
        self._max_bytes = max(max_bytes, 0)
        self._received = 0

    async def take(self, frame: Frame) -> None:
        if frame.fields.get("listing"):
            self.listing += frame.parts[0]
            if len(self.listing) > _MAX_LISTING_BYTES:
                raise FrameError(f"the list of its files is over {_MAX_LISTING_BYTES >> 20} MB")
            return
        self._received += len(frame.parts[0])
        # The pages of a write-ahead log come twice: in the log, and in its database.
        if self._received > 2 * self._max_bytes:
            raise FrameError("it sent more files than its disk holds")
        await self._sink(frame.parts[0])

    async def changes(self) -> Changes:
        """Raises `ValueError` unless the listing accounts for the bytes, and fits the disk."""
        if len(self.listing) > _PARSED_INLINE_BYTES:
            return await asyncio.to_thread(self._parse)
        return self._parse()

    def _parse(self) -> Changes:
        try:
            changes = Changes.model_validate(json.loads(self.listing))
        except (OverflowError, RecursionError) as error:
            raise ValueError("it cannot be read") from error
        changed, databases, most = changes.changed, changes.databases or [], self._max_bytes
        if (
            sum(change.sent for change in (*changed, *databases)) != self._received
            or sum(change.data_size for change in changed) > most
            or sum(change.size for change in changed) > MAX_HOLE_BYTES + 2 * most
            or sum(change.size for change in databases) > most
        ):
            raise ValueError("its sizes do not add up")
        return changes


class KernelFiles:
    def __init__(self, link: Link, capabilities: Capabilities) -> None:
        self._link = link
        self._capabilities = capabilities
        self._requested: _Incoming | None = None
        self._final: _Incoming | None = None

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

    def expect_final_scan(self, sink: Sink) -> None:
        """When its kernel exits, a relay scans once more unasked. `sink` gets those bytes."""
        self._final = _Incoming(sink, self._link.sandbox.spec.disk_mb << 20)

    async def take_final_scan(self) -> Changes | None:
        """None while the kernel lives, and if the sandbox was killed before that scan was whole."""
        if self._link.death and (final := self._final):
            self._final = None
            with contextlib.suppress(ValueError):
                return await final.changes()
        return None

    async def _scan(self, sink: Sink, again: Collection[str], max_bytes: int) -> Changes:
        self._requested = incoming = _Incoming(sink, max_bytes)
        try:
            deadline_s = REPLY_TIMEOUT_S + (max_bytes >> 22)
            parts = [json.dumps([*map(unescape, again)]).encode()] if again else []
            reply = await self._link.request(
                "scan", parts, deadline_s=deadline_s, max_bytes=max_bytes
            )
            # An old relay sends its listing as the reply.
            incoming.listing = incoming.listing or bytearray(reply)
            return await incoming.changes()
        except asyncio.CancelledError:
            # The relay would take the lost answer for known, and never report those changes again.
            self._link.die(Death("stopped", "the kernel was stopped while its files were read"))
            raise
        except ValueError as error:
            raise self._link.reject("the sandbox sent a false list of its files") from error
        finally:
            self._requested = None

    async def has_file_kinds(self) -> bool:
        """Whether the relay makes holes, hard links and FIFOs. Those up to 4bd0408 do not."""
        return "file_kinds" in self._capabilities

    async def write(
        self, entry: Entry, offset: int, data: bytes, *, in_place: bool = False
    ) -> None:
        """With `in_place`, the other names of a hard-linked file at that path change with it."""
        if entry.type == "fifo" and "file_kinds" not in self._capabilities:
            raise GuestError(errno.ENOTSUP)
        described = entry.model_dump(include=set(Description.model_fields)) | {
            "path": unescape(entry.path),
            "target": entry.target and unescape(entry.target),
            "modified": entry.modified,
            "data_size": entry.data_size,
            "in_place": in_place,
        }
        await self._link.request("write", [data], entry=described, offset=offset)

    async def link(self, path: str, same_as: str) -> None:
        if "file_kinds" not in self._capabilities:
            raise GuestError(errno.ENOTSUP)
        await self._link.request("link", path=unescape(path), same_as=unescape(same_as))

    async def remove(self, path: str) -> None:
        await self._link.request("remove", path=unescape(path))

    async def call(self, call: FileCall) -> FileReply | None:
        """On any path in the sandbox. None from a relay that is older than these calls."""
        if "filesystem" not in self._capabilities:
            return None
        parts = [call.model_dump_json(exclude={"data"}).encode(), call.data]
        reply = await self._link.request("filesystem", parts)
        try:
            return FileReply.model_validate_json(reply)
        except ValidationError as error:
            raise self._link.reject("the sandbox sent a false account of its files") from error

    async def on_frame(self, frame: Frame) -> None:
        incoming = self._final if (final := frame.fields.get("final")) else self._requested
        if not (frame.parts and (incoming or final)):
            raise FrameError("it sent a frame out of turn")
        if incoming:
            await incoming.take(frame)
