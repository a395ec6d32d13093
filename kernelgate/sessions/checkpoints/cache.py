"""Keeps recent checkpoints on disk as runsc reads them, so that a restore need not unpack."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kernelgate.fairness import first_to_evict
from kernelgate.sandbox.jail import Jail
from kernelgate.settings import CheckpointSettings
from kernelgate.store.pages import Layout
from kernelgate.tasks import Tasks

_PER_SESSION = 6
_UNUSED_S = 600
_LEAST_FREE_BYTES = 1 << 30
"""With less of the disk free, nothing is kept."""


class Content(NamedTuple):
    """Names a checkpoint together with the copies that forks have of it."""

    key_id: str
    fingerprint: str


@dataclass(eq=False)
class _Entry:
    content: Content
    directory: Path
    size: int
    unpacking: asyncio.Task[Exception | None] | None = None
    sessions: set[str] = field(default_factory=set)
    readers: int = 0
    restored: bool = False
    used_at: float = field(default_factory=time.monotonic)


class CheckpointCache:
    def __init__(self, settings: CheckpointSettings, jail: Jail, tasks: Tasks) -> None:
        self._max_bytes = settings.cache_mb << 20
        self._jail = jail
        self._tasks = tasks
        self._entries: dict[Content, _Entry] = {}
        self._removals: set[asyncio.Task[None]] = set()

    @property
    def spare_bytes(self) -> int:
        """What `give_way` can free."""
        return sum(entry.size for entry in self._unread())

    def add(self, content: Content, session_id: str, directory: Path, layout: Layout) -> None:
        """Takes over the files of a checkpoint that has just been stored."""
        if content in self._entries:
            self.remove_soon(directory)
        else:
            self._entries[content] = _Entry(content, directory, layout.unpacked_bytes)
        self._entries[content].sessions.add(session_id)
        # Going back to a version again is likelier than going back to one more of a long series.
        its = [entry for entry in self._unread() if session_id in entry.sessions]
        for restored in (False, True):
            for entry in [entry for entry in its if entry.restored is restored][:-_PER_SESSION]:
                self._release(entry, session_id)
        self.trim()

    @contextlib.asynccontextmanager
    async def files(
        self,
        content: Content,
        session_id: str,
        layout: Layout,
        unpack: Callable[[Path], Awaitable[None]],
    ) -> AsyncIterator[Path]:
        """Callers that want the same content at once share one call of `unpack`, and its error."""
        entry = self._entries.get(content)
        if entry is None:
            entry = _Entry(content, self._jail.scratch_path(), layout.unpacked_bytes)
            entry.unpacking = self._tasks.start(self._unpack(entry, unpack))
            self._entries[content] = entry
        entry.sessions.add(session_id)
        entry.readers += 1
        try:
            if entry.unpacking and (error := await asyncio.shield(entry.unpacking)):
                raise error
            yield entry.directory
        except Exception:
            # The files may be to blame, and the store has a copy that is checked.
            self._withdraw(entry)
            raise
        finally:
            entry.readers -= 1
            entry.restored, entry.used_at = True, time.monotonic()
            if self._entries.get(content) is not entry or not entry.sessions:
                self._drop(entry)
            self.trim()

    def holds(self, content: Content) -> bool:
        return content in self._entries

    async def forget(self, session_id: str) -> None:
        """Erases what no other session has a part in."""
        for entry in list(self._entries.values()):
            if session_id in entry.sessions:
                self._release(entry, session_id)
        await self._removed()

    async def give_way(self, size: int) -> None:
        """To files of this size that are about to be written."""
        self.trim(size)
        if self._removals and self._free_bytes() < size + _LEAST_FREE_BYTES:
            await self._removed()

    def trim(self, wanted: int = 0) -> None:
        if not self._entries:
            return
        excess = max(
            sum(entry.size for entry in self._entries.values()) - self._max_bytes,
            wanted + _LEAST_FREE_BYTES - self._free_bytes(),
        )
        for entry in self._unread():
            if time.monotonic() - entry.used_at > _UNUSED_S:
                excess -= entry.size
                self._drop(entry)
        while excess > 0 and (unread := self._unread()):
            entry = first_to_evict(unread, lambda each: each.content.key_id, lambda each: each.size)
            excess -= entry.size
            self._drop(entry)

    def remove_soon(self, directory: Path, after: asyncio.Task[object] | None = None) -> None:
        """Freeing the pages takes time that no session need wait for."""

        async def remove() -> None:
            if after:
                await asyncio.wait([after])
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)

        removal = self._tasks.start(remove())
        self._removals.add(removal)
        removal.add_done_callback(self._removals.discard)

    async def _unpack(
        self, entry: _Entry, unpack: Callable[[Path], Awaitable[None]]
    ) -> Exception | None:
        """Gives its error, which is for the readers to handle and no failure of the task."""
        try:
            await self.give_way(entry.size)
            await unpack(entry.directory)
        except Exception as error:
            self._drop(entry)
            return error
        return None

    async def _removed(self) -> None:
        if self._removals:
            await asyncio.wait(self._removals)

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._jail.scratch).free

    def _unread(self) -> list[_Entry]:
        """The least recently used first."""
        unread = (entry for entry in self._entries.values() if not entry.readers)
        return sorted(unread, key=lambda entry: entry.used_at)

    def _release(self, entry: _Entry, session_id: str) -> None:
        entry.sessions.remove(session_id)
        if not entry.sessions:
            self._drop(entry)

    def _withdraw(self, entry: _Entry) -> None:
        if self._entries.get(entry.content) is entry:
            del self._entries[entry.content]

    def _drop(self, entry: _Entry) -> None:
        """Its last reader removes the files of one that is in use."""
        self._withdraw(entry)
        if not entry.readers:
            self.remove_soon(entry.directory, entry.unpacking)
