"""Decides who gives way when the sandboxes need more than the server has. It does no I/O.

The same rules serve two resources: bytes of memory, and the number of sandboxes.
"""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kernelgate.fairness import fair_share
from kernelgate.sandbox.sandbox import Sandbox

LONG_IDLE_S = 60
"""A session that has been unused for this long hibernates first, whichever key owns it."""

State = Literal["starting", "working", "idle", "leaving"]
"""An `idle` sandbox belongs to a session that can hibernate at once. A `leaving` one is about to
end anyway, or is a spare that belongs to no key.
"""


@dataclass(eq=False)
class Occupant:
    """One sandbox, or the room that is reserved for one."""

    key_id: str | None
    amount: int
    state: State
    unused_s: float = 0
    sandbox: Sandbox | None = None


class Occupancy:
    """Who holds how much of one resource, at one moment."""

    def __init__(self, occupants: Sequence[Occupant], capacity: float) -> None:
        self.occupants = occupants
        self._staying = [each for each in occupants if each.state != "leaving"]
        self.total = sum(each.amount for each in occupants)
        self.by_key = collections.Counter[str | None]()
        """What each key will hold once those that are leaving have gone."""
        for each in self._staying:
            self.by_key[each.key_id] += each.amount
        self.staying = self.by_key.total()
        self.share = fair_share(self.by_key.values(), capacity)

    def is_over_share(self, key_id: str | None) -> bool:
        return self.by_key[key_id] > self.share

    def to_hibernate(self, bound: float, *, grace_s: float) -> list[Occupant]:
        """Chooses the idle sessions that bring the total down to `bound`, or as near as they can.

        Sessions that have long been idle go first, then those of the key that is furthest over its
        share. Last come the least recently used of the others, unless they were used within
        `grace_s`.
        """
        held, chosen = self.by_key.copy(), list[Occupant]()
        idle = [each for each in self._staying if each.state == "idle"]

        def urgency(each: Occupant) -> tuple[bool, float, float]:
            long_idle, excess = each.unused_s >= LONG_IDLE_S, held[each.key_id] - self.share
            return long_idle, 0 if long_idle else max(excess, 0), each.unused_s

        while idle and held.total() > bound:
            first = max(idle, key=urgency)
            if first.unused_s < grace_s and held[first.key_id] <= self.share:
                break
            idle.remove(first)
            chosen.append(first)
            held[first.key_id] -= first.amount
        return chosen

    def to_stop(self) -> list[Occupant]:
        """Returns the sandboxes that may be stopped even though work is lost, first choice first.

        All belong to keys that are over their share. They are ordered by how much their key holds,
        then by their own size, and then by how recently they were used.
        """
        running = (each for each in self._staying if each.state != "starting")
        return sorted(
            (each for each in running if self.is_over_share(each.key_id)),
            key=lambda each: (-self.by_key[each.key_id], -each.amount, each.unused_s),
        )
