"""Keeps shared sandboxes between runs, each for the one API key that it has served."""

import asyncio
import logging
from collections.abc import Hashable
from dataclasses import dataclass

from kernelgate.fairness import first_to_evict
from kernelgate.runs.shared_runner import SharedRunner
from kernelgate.settings.runs import SharedSettings
from kernelgate.tasks import Tasks

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _IdleSandbox:
    """A shared sandbox between runs. `renewal` says whether it could be cleaned."""

    key_id: str
    kind: Hashable
    runner: SharedRunner
    renewal: asyncio.Task[bool]
    expiry: asyncio.TimerHandle | None = None


class SharedSandboxes:
    """The idle shared sandboxes of all keys, bounded in number and in idle time."""

    def __init__(self, settings: SharedSettings) -> None:
        self._settings = settings
        self._idle: list[_IdleSandbox] = []
        """The sandboxes, with the one that has been idle longest first."""
        self._tasks = Tasks()
        self._stopping: set[asyncio.Task[None]] = set()
        self._closed = False

    def __len__(self) -> int:
        return len(self._idle)

    async def claim(self, key_id: str, kind: Hashable) -> SharedRunner | None:
        """Takes the key's most recently used sandbox of this kind, so that surplus ones expire."""
        while candidates := [
            each for each in self._idle if (each.key_id, each.kind) == (key_id, kind)
        ]:
            idle = ([each for each in candidates if each.renewal.done()] or candidates[:1])[-1]
            self._forget(idle)
            usable = False
            try:
                usable = await idle.renewal and idle.runner.alive
            finally:
                if not usable:
                    self._stop(idle.runner)
            if usable:
                return idle.runner
        return None

    def keep(self, key_id: str, kind: Hashable, runner: SharedRunner) -> None:
        """Cleans and keeps a sandbox whose run is over. It must have served no other key."""
        runner.runs += 1
        if self._closed or runner.runs >= self._settings.max_runs:
            self._stop(runner)
            return
        idle = _IdleSandbox(key_id, kind, runner, self._tasks.start(runner.renew()))
        self._idle.append(idle)
        loop = asyncio.get_running_loop()
        idle.expiry = loop.call_later(self._settings.idle_s, self._evict, idle)
        idle.renewal.add_done_callback(lambda _: self._evict_unless_renewed(idle))
        if len(self._idle) > self._settings.max_idle:
            self._evict(first_to_evict(self._idle, lambda idle: idle.key_id))

    async def shrink(self) -> bool:
        if not self._idle:
            return False
        idle = first_to_evict(self._idle, lambda idle: idle.key_id)
        self._evict(idle)
        await idle.runner.stop()
        return True

    async def close(self) -> None:
        self._closed = True
        while self._idle:
            self._evict(self._idle[0])
        if self._stopping:
            await asyncio.wait(self._stopping)

    def _evict_unless_renewed(self, idle: _IdleSandbox) -> None:
        renewal = idle.renewal
        if idle in self._idle and (renewal.exception() or not renewal.result()):
            self._evict(idle)

    def _evict(self, idle: _IdleSandbox) -> None:
        self._forget(idle)
        idle.renewal.cancel()
        self._stop(idle.runner)

    def _forget(self, idle: _IdleSandbox) -> None:
        self._idle.remove(idle)
        if idle.expiry:
            idle.expiry.cancel()

    def _stop(self, runner: SharedRunner) -> None:
        log.debug("a shared sandbox goes after %d runs", runner.runs)
        stopping = self._tasks.start(runner.stop())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
