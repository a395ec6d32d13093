"""Decides in which order a session's checkpoints are given up."""

import heapq
import itertools
from collections.abc import Collection, Iterator


def thinning_order(versions: Collection[int], kept: Collection[int] = ()) -> Iterator[int]:
    """Yields the versions that are not `kept`, the least needed first.

    The least needed is the one whose loss leaves the narrowest gap for its age. What remains at any
    point is therefore dense near the newest version, and reaches back in ever longer steps.
    """
    # Version 0 is a fresh kernel, which can always be had.
    line = [0, *sorted(versions)]
    present = line[-1] + 1
    after = dict(itertools.pairwise([*line, present]))
    before = {later: earlier for earlier, later in after.items()}

    def loss(version: int) -> float:
        return (after[version] - before[version]) / (present - version)

    queue = [(loss(version), version) for version in line[1:] if version not in kept]
    heapq.heapify(queue)
    while queue:
        queued, version = heapq.heappop(queue)
        # A loss only grows, as neighbours go.
        if loss(version) > queued:
            heapq.heappush(queue, (loss(version), version))
        else:
            after[before[version]], before[after[version]] = after[version], before[version]
            yield version
