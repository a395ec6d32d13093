"""Keeps running sandboxes from filling the server's memory, where Linux would kill the largest.

It acts in steps as their total rises:

1. Over the target, spare sandboxes stop, and idle sessions hibernate.
2. Over the ceiling, every sandbox that grows is paused until those have gone. If that cannot free
   enough, the key that is furthest over its share loses its largest sandbox.
3. Should the server be too busy to do that in time, Linux's OOM killer picks that key's sandboxes,
   because they have been given the highest score.
"""

import asyncio
import contextlib
import logging
import os
import time
from dataclasses import replace
from pathlib import Path

from kernelgate.kernels.capacity import Capacity
from kernelgate.kernels.occupancy import LONG_IDLE_S, Occupancy
from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.sandbox import Sandbox
from kernelgate.tasks import Tasks

_CRITICAL = 0.96
"""Above this fraction of the memory, there is no time left to wait for a hibernation."""
_IN_USE_S = 5
"""A session that was used this recently would only wake again, and need its memory back."""
_MAX_PAUSE_S = 40
"""The longest wait for memory before an eviction. It is below every timeout for a reply."""
_BYTES_A_SECOND = (os.cpu_count() or 1) * (4 << 30)
"""An upper bound on how fast all sandboxes can grow. It sets the time between two checks."""
_INTERVAL_S = (0.01, 0.25)
_SURVEY_S = 1
_SURVEY_AFTER_CHANGE = 0.02
_KILL_FIRST = 1000

log = logging.getLogger(__name__)


class MemoryGuard:
    """Polls the sandboxes' total memory, more often as it nears the ceiling, and acts on it."""

    def __init__(self, jail: Jail, capacity: Capacity, tasks: Tasks) -> None:
        self._jail = jail
        self._capacity = capacity
        self._tasks = tasks
        self._surveyed_at = 0.0
        self._surveyed_bytes = 0
        self._sizes: dict[Sandbox, int] = {}
        """What each sandbox held when the total was last found to be under the ceiling."""
        self._relieved_at = time.monotonic()
        self._paused: set[Sandbox] = set()
        self._marked: set[Sandbox] = set()
        self._usual_score = int(Path("/proc/self/oom_score_adj").read_text())
        self._dropping: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Runs until it is cancelled."""
        min_s, max_s = _INTERVAL_S
        while True:
            try:
                headroom = self._capacity.ceiling_bytes - self._check()
            except Exception:
                log.exception("checking the sandboxes' memory failed")
                await asyncio.sleep(1)
            else:
                await asyncio.sleep(min(max(headroom / _BYTES_A_SECOND, min_s), max_s))

    def _check(self) -> int:
        """Acts on the total memory, and returns it.

        Measuring each sandbox costs more, so under the ceiling that is done only once a second, or
        when the total has moved.
        """
        capacity, now = self._capacity, time.monotonic()
        used = capacity.used_bytes()
        changed = abs(used - self._surveyed_bytes) > _SURVEY_AFTER_CHANGE * self._jail.memory_bytes
        if used <= capacity.ceiling_bytes:
            self._relieved_at = now
            self._pause(set())
            if not changed and now - self._surveyed_at < _SURVEY_S:
                return used
        self._surveyed_at, self._surveyed_bytes = now, used
        memory = capacity.memory()
        if capacity.hibernate_down_to(capacity.target_bytes, memory, grace_s=LONG_IDLE_S):
            memory = capacity.memory()
        if used > capacity.ceiling_bytes:
            self._free_memory(memory)
        else:
            self._sizes = {each.sandbox: each.amount for each in memory.occupants if each.sandbox}
        if used > capacity.target_bytes and (self._dropping is None or self._dropping.done()):
            self._dropping = self._tasks.start(self._drop_spares())
        self._set_oom_scores(memory)
        return used

    def _free_memory(self, memory: Occupancy) -> None:
        """Hibernates, pauses and if need be evicts sandboxes, while memory is over the ceiling."""
        capacity = self._capacity
        if capacity.hibernate_down_to(capacity.ceiling_bytes, memory, grace_s=_IN_USE_S):
            memory = capacity.memory()
        self._pause(self._growing(memory))
        # This view still counts the sessions that are hibernating, since that can fail or drag on.
        alive = Occupancy(
            [
                replace(each, state="working") if each.sandbox and each.key_id else each
                for each in memory.occupants
                if not (each.sandbox and each.sandbox.ending)
            ],
            capacity.target_bytes,
        )
        overdue = time.monotonic() - self._relieved_at > _MAX_PAUSE_S
        if memory.staying > capacity.ceiling_bytes:
            capacity.evict_largest(memory)
        elif overdue or alive.total > _CRITICAL * self._jail.memory_bytes:
            self._relieved_at = time.monotonic()
            capacity.evict_largest(alive)

    def _growing(self, memory: Occupancy) -> set[Sandbox]:
        """Returns the sandboxes to pause. The rest together take at most a quarter of the
        headroom.
        """
        remaining = self._jail.memory_bytes - self._capacity.ceiling_bytes
        allowance = remaining / 4 / max(len(memory.occupants), 1)
        return {
            sandbox
            for each in memory.occupants
            if (sandbox := each.sandbox) and each.state != "leaving" and not sandbox.saving
            if each.amount - self._sizes.get(sandbox, 0) > allowance
        }

    def _pause(self, sandboxes: set[Sandbox]) -> None:
        """Freezes these sandboxes and thaws all others. It skips any that have just ended."""
        for sandbox in sandboxes | self._paused:
            with contextlib.suppress(OSError):
                (sandbox.freeze if sandbox in sandboxes else sandbox.thaw)()
        self._paused = sandboxes

    def _set_oom_scores(self, memory: Occupancy) -> None:
        """Raises the OOM score of the key that holds most, if that is over an equal share."""
        marked = set()
        for key_id, held in memory.by_key.most_common(1):
            if key_id and held > self._capacity.target_bytes / len(memory.by_key):
                marked = {e.sandbox for e in memory.occupants if e.sandbox and e.key_id == key_id}
        for sandbox in marked ^ self._marked:
            sandbox.cgroup.set_oom_score(_KILL_FIRST if sandbox in marked else self._usual_score)
        self._marked = marked

    async def _drop_spares(self) -> None:
        capacity = self._capacity
        while capacity.used_bytes() > capacity.target_bytes and await capacity.drop_spare():
            pass
