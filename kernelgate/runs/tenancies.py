"""Keeps shared sandboxes between runs, each for the one key that it has served."""

import asyncio
import logging
from collections.abc import Hashable
from dataclasses import dataclass

from kernelgate.runs.shared_runner import SharedRunner
from kernelgate.settings.runs import SharedSettings
from kernelgate.tasks import Tasks

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Kept:
    key_id: str
    kind: Hashable
    runner: SharedRunner
    renewal: asyncio.Task[bool]
    expiry: asyncio.TimerHandle | None = None


class Tenancies:
    def __init__(self, settings: SharedSettings) -> None:
        self._settings = settings
        self._kept: list[_Kept] = []
        """The longest idle first."""
        self._tasks = Tasks()
        self._stopping: set[asyncio.Task[None]] = set()
        self._closed = False

    def __len__(self) -> int:
        return len(self._kept)

    async def claim(self, key_id: str, kind: Hashable) -> SharedRunner | None:
        """The one that was used last, so that those of a past burst expire."""
        while mine := [k for k in self._kept if (k.key_id, k.kind) == (key_id, kind)]:
            kept = ([k for k in mine if k.renewal.done()] or mine[:1])[-1]
            self._forget(kept)
            fit = False
            try:
                fit = await kept.renewal and kept.runner.alive
            finally:
                if not fit:
                    self._stop(kept.runner)
            if fit:
                return kept.runner
        return None

    def keep(self, key_id: str, kind: Hashable, runner: SharedRunner) -> None:
        """Precondition: it has served no other key, and its run is over."""
        runner.runs += 1
        if self._closed or runner.runs >= self._settings.max_runs:
            self._stop(runner)
            return
        kept = _Kept(key_id, kind, runner, self._tasks.start(runner.renew()))
        self._kept.append(kept)
        loop = asyncio.get_running_loop()
        kept.expiry = loop.call_later(self._settings.idle_s, self._evict, kept)
        kept.renewal.add_done_callback(lambda _: self._evict_if_unfit(kept))
        if len(self._kept) > self._settings.max_idle:
            self._evict(self._kept[0])

    async def shrink(self) -> bool:
        if not self._kept:
            return False
        kept = self._kept[0]
        self._evict(kept)
        await kept.runner.stop()
        return True

    async def close(self) -> None:
        self._closed = True
        while self._kept:
            self._evict(self._kept[0])
        if self._stopping:
            await asyncio.wait(self._stopping)

    def _evict_if_unfit(self, kept: _Kept) -> None:
        renewal = kept.renewal
        if kept in self._kept and (renewal.exception() or not renewal.result()):
            self._evict(kept)

    def _evict(self, kept: _Kept) -> None:
        self._forget(kept)
        kept.renewal.cancel()
        self._stop(kept.runner)

    def _forget(self, kept: _Kept) -> None:
        self._kept.remove(kept)
        if kept.expiry:
            kept.expiry.cancel()

    def _stop(self, runner: SharedRunner) -> None:
        log.debug("a shared sandbox goes after %d runs", runner.runs)
        stopping = self._tasks.start(runner.stop())
        self._stopping.add(stopping)
        stopping.add_done_callback(self._stopping.discard)
