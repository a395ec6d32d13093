"""Allows for a busy server's own slowness in deciding when a checkpoint is due.

There, cells take longer and so do the gaps between them. If that counted as work or as idleness,
the server would take more checkpoints, and so get slower still.
"""

import contextlib
import os
from collections.abc import Iterator

_MAX_WAIT_S = 5
_MAX_IDLE_FACTOR = 10


class Crowd:
    def __init__(self, cores: int | None = None) -> None:
        self._cores = cores or os.cpu_count() or 1
        self._cells = 0

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        """Around each running cell."""
        self._cells += 1
        try:
            yield
        finally:
            self._cells -= 1

    def work_s(self, duration_s: float, cpu_s: float) -> float:
        """About how long a running cell would have taken alone.

        Its CPU time counts in full. So does most of a long cell, which may have slept.
        """
        return max(duration_s / self._slowdown, min(cpu_s, duration_s), duration_s - _MAX_WAIT_S)

    def idle_s(self, usual_s: float) -> float:
        """How long a gap shows that a client has paused."""
        return usual_s * min(self._slowdown, _MAX_IDLE_FACTOR)

    @property
    def _slowdown(self) -> float:
        return max(self._cells / self._cores, 1)
