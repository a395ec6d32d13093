"""Holds each key to its policy's `memory_mb`: idle sessions hibernate, and then work is stopped."""

import asyncio
import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from kernelgate.accounts import memory, quotas
from kernelgate.accounts.memory import Holding
from kernelgate.sandbox.jail import Jail
from kernelgate.sandbox.sandbox import Sandbox
from kernelgate.settings import Settings
from kernelgate.store import keys
from kernelgate.store.store import Store

_ROUNDS_TO_BE_SURE = 3
"""Another worker's report lags, and may count work that has just ended."""


class Excess(NamedTuple):
    idle: list[Holding]
    working: list[Holding]


def excess(holdings: Sequence[Holding], cap_mb: int) -> Excess:
    """What one key must give up: the longest idle first, and then the largest at work.

    Every worker comes to the same answer, and carries out its own part.
    """
    idle = sorted((h for h in holdings if h.idle_since is not None), key=_longest_idle_first)
    working = sorted((h for h in holdings if h.idle_since is None), key=_largest_first)
    over_mb, chosen = sum(holding.mb for holding in holdings) - cap_mb, Excess([], [])
    for candidates, taken in ((idle, chosen.idle), (working, chosen.working)):
        for holding in candidates:
            if over_mb > 0:
                taken.append(holding)
                over_mb -= holding.mb
    return chosen


def _longest_idle_first(holding: Holding) -> tuple[int, str]:
    return holding.idle_since or 0, holding.session_id or ""


def _largest_first(holding: Holding) -> tuple[int, str]:
    return -holding.mb, holding.session_id or ""


class MemoryCap:
    def __init__(self, settings: Settings, store: Store, jail: Jail) -> None:
        self.holdings: list[Holding] = []
        """This machine's, as last measured."""
        self._settings = settings
        self._store = store
        self._jail = jail
        self._rounds_over = collections.Counter[str]()

    async def enforce(
        self, idle_since: Mapping[str, int], hibernate: Callable[[str], None]
    ) -> None:
        """`idle_since` has the sessions that can hibernate at once, with times in milliseconds."""
        here = self._measure(idle_since)
        try:
            caps, elsewhere = dict[str, int](), list[Holding]()
            if here:
                caps, elsewhere = await self._store.db.read(self._read, [*here.values()])
            rounds, self._rounds_over = self._rounds_over, collections.Counter[str]()
            for key_id, cap_mb in caps.items():
                own = [holding for holding in here.values() if holding.key_id == key_id]
                over = excess([*own, *(h for h in elsewhere if h.key_id == key_id)], cap_mb)
                for holding in over.idle:
                    if holding.session_id and holding in own:
                        hibernate(holding.session_id)
                self._rounds_over[key_id] = rounds[key_id] + 1 if over.working else 0
                sure = self._rounds_over[key_id] >= _ROUNDS_TO_BE_SURE
                for holding in over.working if sure else excess(own, cap_mb).working:
                    _stop(here, holding, cap_mb)
        finally:
            before, self.holdings = self.holdings, [*here.values()]
            if not self._settings.clustered and (before or self.holdings):
                await asyncio.to_thread(memory.write_report, self._settings, self.holdings)

    def _measure(self, idle_since: Mapping[str, int]) -> dict[Sandbox, Holding]:
        here = {}
        for sandbox in self._jail.sandboxes:
            if (owner := sandbox.owner) and not sandbox.over_quota:
                since = idle_since.get(owner.session_id or "")
                here[sandbox] = Holding(
                    owner.key_id, owner.session_id, sandbox.memory_bytes() >> 20, since
                )
        return here

    def _read(self, db: Connection, here: list[Holding]) -> tuple[dict[str, int], list[Holding]]:
        caps = {
            key_id: cap_mb
            for key_id in {holding.key_id for holding in here}
            if (cap_mb := quotas.policy_of(keys.get(db, key_id), self._settings).memory_mb)
        }
        if not (caps and self._settings.clustered):
            return caps, []
        return caps, memory.reported(db, self._settings, besides=self._store.lease.worker_id)


def _stop(here: dict[Sandbox, Holding], holding: Holding, cap_mb: int) -> None:
    """By identity, since two runs may hold the same. Another worker's is left to it."""
    for sandbox in [sandbox for sandbox, its in here.items() if its is holding]:
        # A run may have ended, and left its sandbox for the next one, since it was measured.
        if sandbox.owner:
            sandbox.over_quota = (
                f"the key's sessions and runs together went over its {cap_mb} megabytes of memory"
            )
        del here[sandbox]
