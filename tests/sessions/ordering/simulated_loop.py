"""An event loop with a simulated clock and no threads, on which a seed decides every race."""

import asyncio
import contextlib
import gc
import random
import selectors
import time
from unittest import mock

_TURN_S = 1e-6
"""What one turn of the loop takes, so that no two events have the same time."""
_EPOCH_S = 1_800_000_000


class _SkippingSelector(selectors.SelectSelector):
    """Moves the clock to the next timer in place of waiting for it."""

    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and nothing can wake one"
        self.now += timeout + _TURN_S
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Runs what would go to a thread in the loop itself, between two random delays.

    So each query, and each other call in a thread, is a point at which anything else may happen.
    """

    def __init__(self):
        self._clock = _SkippingSelector()
        super().__init__(self._clock)
        self.random = random.Random(0)
        self.slow_disk_s = 0
        """How much longer each call in a thread waits to begin, apart from the database's."""
        self._busy_until = {}

    def time(self):
        return self._clock.now

    def latency_s(self):
        """Returns a delay that is mostly short, and now and then long enough to be overtaken."""
        return self.random.uniform(0.0001, self.random.choice([0.001] * 8 + [0.005, 0.03]))

    def run_in_executor(self, executor, call, *arguments):
        """As with real threads, a cancellation drops a call only if that has not begun."""
        future, starts_at = self.create_future(), self.time() + self.latency_s()
        if executor is None:
            starts_at += self.slow_disk_s
        elif executor._max_workers == 1:
            starts_at = max(starts_at, self._busy_until.get(executor, 0) + _TURN_S)
        ends_at = self._busy_until[executor] = starts_at + self.latency_s()

        def run():
            if not future.cancelled():
                try:
                    self.call_at(ends_at, deliver, future.set_result, call(*arguments))
                except Exception as error:
                    self.call_at(ends_at, deliver, future.set_exception, error)

        def deliver(setter, outcome):
            if not future.cancelled():
                setter(outcome)

        self.call_at(starts_at, run)
        return future


@contextlib.contextmanager
def simulated_time():
    """Gives code on a `SimulatedLoop` that loop's time, and collects garbage only on request.

    The registry holds sessions weakly, so a collection at a chance moment would change a run.
    """

    def clock(real, offset_s):
        def now():
            loop = asyncio._get_running_loop()
            return loop.time() + offset_s if isinstance(loop, SimulatedLoop) else real()

        return now

    monotonic, wall = clock(time.monotonic, 0), clock(time.time, _EPOCH_S)
    with mock.patch.multiple(time, monotonic=monotonic, time=wall):
        gc.disable()
        gc.freeze()
        try:
            yield
        finally:
            gc.collect()
            gc.unfreeze()
            gc.enable()
