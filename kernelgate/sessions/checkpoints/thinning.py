"""Deletes checkpoints to keep within the session's, the key's and the server's quota."""

import collections
import functools
import heapq
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cachetools
from sqlalchemy import Connection

from kernelgate.accounts import quotas
from kernelgate.errors import CheckpointError, NotFound
from kernelgate.fairness import fair_share
from kernelgate.sessions.checkpoints.spread import thinning_order
from kernelgate.settings import Settings
from kernelgate.store import checkpoints, keys, sessions, usage, versions
from kernelgate.store.checkpoints import CheckpointRecord, CheckpointStub, Scope

_UNMEASURED_SHARE = 1 / 64
"""The part of a quota's free space that a process fills before it measures again.

It is small because other workers add checkpoints too.
"""
_UNMEASURED_S = 10
_STALE_S = 600
"""In ranking sessions, a session's bytes count once more for each such period without use."""
_PROTECTED_S = 86400


class _Quota(NamedTuple):
    """One quota on checkpoints. `whose` is the word for its owner in messages."""

    whose: str
    mb: float
    scope: Scope

    def __str__(self) -> str:
        return f"the {self.whose} quota of {self.mb:g} MB"


@dataclass
class _Allowance:
    """The bytes that may be added under a quota before it must be measured again."""

    size: float


class _Shares:
    """Divides the server's quota among the keys. The other quotas each concern one key only."""

    def __init__(self, db: Connection, quota: _Quota) -> None:
        self._db = db
        self._held = usage.checkpoint_bytes_by_key(db) if quota.scope == Scope() else None
        # Templates belong to no key, and take their part of the quota first.
        self._share = 0.0
        if self._held is not None:
            templates = checkpoints.stored_bytes(db, quota.scope) - self._held.total()
            self._share = fair_share(self._held.values(), quota.mb * 2**20 - templates)

    def spare_of(self, session_id: str) -> float | None:
        """Returns how far the session's key is under its share, or None if it is over or
        has none.
        """
        if self._held is None:
            return None
        spare = self._share - self._held[sessions.get(self._db, session_id).key_id]
        return spare if spare >= 0 else None

    def protects(self, session_id: str) -> bool:
        """Returns whether the session is recently used, and its key is within its share."""
        try:
            unused_s = time.time() - sessions.get(self._db, session_id).active_at
        except NotFound:
            return False
        return unused_s < _PROTECTED_S and self.spare_of(session_id) is not None


class Thinner:
    """Makes room for each new checkpoint. Use it only in write transactions, which run in turn."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._allowances: cachetools.TTLCache[_Quota, _Allowance] = cachetools.TTLCache(
            4096, _UNMEASURED_S
        )

    def make_room(self, db: Connection, new: CheckpointRecord, added: int) -> list[str]:
        """Deletes older checkpoints so that `new`, which added `added` bytes, fits every quota.

        It returns the blobs to delete after the commit, or raises `CheckpointError` if nothing
        helps.
        """
        orphans: list[str] = []
        for quota in self._quotas(db, new.session_id):
            allowance = self._allowances.get(quota)
            if allowance and added < allowance.size:
                allowance.size -= added
                continue
            room = quota.mb * 2**20 - checkpoints.stored_bytes(db, quota.scope)
            self._allowances[quota] = _Allowance(room * _UNMEASURED_SHARE)
            if room >= 0:
                continue
            shares = _Shares(db, quota)
            plan = _Plan(db, quota.scope, new.id, shares.protects)
            victims, enough = plan.free(-room)
            if not enough and (spare := shares.spare_of(new.session_id)) is not None:
                # Other keys' sleeping sessions fill the quota. That must not cost this key its own.
                self._allowances[quota] = _Allowance(spare * _UNMEASURED_SHARE)
            elif not enough or added > quota.mb * 2**20:
                raise CheckpointError(f"it does not fit {quota}")
            for victim in victims:
                orphans += checkpoints.drop(db, victim.id)
                if victim.of_version:
                    reason = f"it was deleted to make room within {quota}"
                    versions.change(db, victim.session_id, victim.version, no_checkpoint=reason)
        return orphans

    def _quotas(self, db: Connection, session_id: str) -> Iterator[_Quota]:
        settings = self._settings.checkpoints
        yield _Quota("session's", settings.session_mb, Scope(session_id=session_id))
        key = keys.get(db, sessions.get(db, session_id).key_id)
        # Checkpoints are a cache, so they leave half of a key's storage to its record.
        if storage_mb := quotas.policy_of(key, self._settings).storage_mb:
            yield _Quota("key's", storage_mb / 2, Scope(key_id=key.id))
        yield _Quota("server's", settings.total_mb, Scope())


class _Plan:
    """Chooses checkpoints to delete, counting a pack as freed only when its last holder goes."""

    def __init__(
        self, db: Connection, scope: Scope, new_id: str, is_protected: Callable[[str], bool]
    ) -> None:
        self._is_protected = functools.cache(is_protected)
        self._db = db
        self._scope = scope
        self._new_id = new_id
        self._holders: dict[str, int] = {}
        self._freed = collections.Counter[str]()
        """The bytes that the plan frees, by the session that made them."""

    def free(self, size: float) -> tuple[list[CheckpointStub], bool]:
        """Returns the checkpoints to delete, and whether they free `size` bytes."""
        chosen: dict[CheckpointStub, dict[str, int]] = {}
        freed = 0
        for victim in self._candidates():
            if victim.id == self._new_id:
                continue
            packs = checkpoints.packs_of(self._db, victim.id, self._scope)
            chosen[victim] = {blob: pack_size for blob, pack_size, _ in packs}
            self._holders |= checkpoints.count_holders(
                self._db, chosen[victim] - self._holders.keys()
            )
            for blob, pack_size, made_by in packs:
                self._holders[blob] -= 1
                if not self._holders[blob]:
                    self._freed[made_by] += pack_size
                    freed += pack_size
            if freed >= size:
                break
        return self._without_needless(chosen, max(freed - size, 0)), freed >= size

    def _without_needless(
        self, chosen: dict[CheckpointStub, dict[str, int]], spare: float
    ) -> list[CheckpointStub]:
        """Spares the chosen checkpoints that need not go, because a later, larger one is enough."""
        victims = []
        for victim, sizes in reversed(chosen.items()):
            cost = sum(size for blob, size in sizes.items() if not self._holders[blob])
            if cost > spare:
                victims.append(victim)
            else:
                spare -= cost
                self._holders |= {blob: self._holders[blob] + 1 for blob in sizes}
        return victims

    def _candidates(self) -> Iterator[CheckpointStub]:
        if self._scope.session_id:
            yield from self._of_session(self._scope.session_id)
        else:
            yield from self._of_the_largest()
            ended = checkpoints.last_of_ended(self._db, self._scope)
            yield from (stub for stub in ended if not self._is_protected(stub.session_id))

    def _of_the_largest(self) -> Iterator[CheckpointStub]:
        """Yields each checkpoint from the session that then holds most, so it pays for its own."""
        db, now = self._db, time.time()
        made = checkpoints.size_and_last_use_by_session(db, self._scope)
        queue = [
            (-size * _staleness(now - active_at), session_id)
            for session_id, (size, active_at) in made.items()
        ]
        heapq.heapify(queue)
        candidates: dict[str, Iterator[CheckpointStub]] = {}
        exhausted: set[str] = set()
        while queue:
            rank, session_id = heapq.heappop(queue)
            if session_id in exhausted or self._is_protected(session_id):
                continue
            of_session = candidates.setdefault(session_id, self._of_session(session_id))
            if victim := next(of_session, None):
                before = self._freed.total()
                yield victim
                active_at = made[session_id][1] if session_id in made else now
                relief = (self._freed.total() - before) * _staleness(now - active_at)
                heapq.heappush(queue, (rank + relief, session_id))
            else:
                exhausted.add(session_id)
                # What is left of its packs may be held by its forks.
                for fork_id, size in checkpoints.bytes_shared_from(db, session_id).items():
                    heapq.heappush(queue, (-size, fork_id))

    def _of_session(self, session_id: str) -> Iterator[CheckpointStub]:
        """Yields a session's checkpoints, the least needed first, but never the one it wakes from.

        The state that its newest cell began in comes last, so that this cell can be undone.
        """
        stubs, wakes_from = checkpoints.stubs(self._db, session_id)
        by_version = {stub.version: stub for stub in stubs if stub.of_version}
        yield from (stub for stub in stubs if not stub.of_version and stub.id != wakes_from)
        kept = {
            stub.version for stub in by_version.values() if stub.id in (wakes_from, self._new_id)
        }
        newest = max(by_version, default=0)
        began_in = checkpoints.base_of(self._db, session_id, newest)
        yield from map(by_version.__getitem__, thinning_order(by_version, {*kept, began_in}))
        if began_in in by_version and began_in not in kept:
            yield by_version[began_in]


def _staleness(unused_s: float) -> float:
    return 1 + max(unused_s, 0) / _STALE_S
