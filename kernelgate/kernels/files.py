"""A kernel's working directory, reached through its relay."""

from collections.abc import Awaitable, Callable

from pydantic import BaseModel, ValidationError

from kernelgate.errors import SandboxError
from kernelgate.guest.frames import Frame, FrameError
from kernelgate.kernels.link import Death, Link
from kernelgate.store.manifests import Entry

_RELAY_DEADLINE_S = 60


class Changes(BaseModel):
    changed: list[Entry]
    removed: list[str]
    skipped: int


class KernelFiles:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._sink: Callable[[bytes], Awaitable[None]] | None = None

    async def scan(self, sink: Callable[[bytes], Awaitable[None]]) -> Changes:
        """What changed in the working directory. `sink` gets the changed files, end to end."""
        max_bytes = self._link.sandbox.spec.disk_mb << 20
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
            reply = await self._link.request("scan", deadline_s=deadline_s, max_bytes=max_bytes)
            changes = Changes.model_validate_json(reply)
            if sum(entry.size for entry in changes.changed) != received:
                raise ValueError
        except (ValidationError, ValueError) as error:
            self._link.die(Death("garbled", "the sandbox sent a false list of its files"))
            raise SandboxError("the sandbox sent a false list of its files") from error
        finally:
            self._sink = None
        return changes

    async def write(self, entry: Entry, offset: int, data: bytes) -> None:
        fields = {"entry": entry.model_dump(exclude={"piece"}), "offset": offset}
        await self._link.request("write", [data], deadline_s=_RELAY_DEADLINE_S, **fields)

    async def remove(self, path: str) -> None:
        await self._link.request("remove", deadline_s=_RELAY_DEADLINE_S, path=path)

    async def on_frame(self, frame: Frame) -> None:
        if not (self._sink and frame.parts):
            raise FrameError("it sent a frame out of turn")
        await self._sink(frame.parts[0])
