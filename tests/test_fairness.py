import asyncio
import math
import random
import threading

import pytest

from kernelgate.fairness import (
    OVERDRAFT,
    FairQueue,
    FairThreads,
    current_key,
    fair_share,
    first_to_evict,
)


class Recorded:
    """A queue that lists the keys of the tickets that it has admitted."""

    def __init__(self, capacity):
        self.queue, self.running = FairQueue(capacity), []

    def enter(self, keys, size=1):
        return [self.queue.enter(key, size, self.running.append) for key in keys]

    def finish_oldest(self):
        self.queue.leave(self.running.pop(0))

    @property
    def keys(self):
        return "".join(ticket.key for ticket in self.running)


@pytest.mark.parametrize(
    ("amounts", "share"),
    [([], math.inf), ([5, 5], math.inf), ([12], 10), ([2, 20], 8), ([1, 9, 9], 4.5), ([6, 7], 5)],
)
def test_what_modest_keys_leave_is_divided_among_the_rest(amounts, share):
    assert fair_share(amounts, 10) == share


def test_a_cache_gives_up_the_oldest_entry_of_the_key_that_has_most():
    entries = [("a", 5), ("b", 1), ("b", 2), ("c", 5)]
    assert first_to_evict(entries, lambda entry: entry[0]) == ("b", 1)
    assert first_to_evict(entries, lambda entry: entry[0], lambda entry: entry[1]) == ("a", 5)


def test_a_key_fills_the_queue_alone_and_a_newcomer_gets_its_share_at_once():
    recorded = Recorded(4)
    recorded.enter("a" * 20)
    assert recorded.keys == "aaaa"
    assert recorded.queue.would_admit("b") and not recorded.queue.would_admit("a")
    recorded.enter("b" * 20)
    assert recorded.keys == "aaaabb"
    for _ in range(10):
        recorded.finish_oldest()
        assert recorded.keys.count("b") == 2
    assert sorted(recorded.keys) == [*"aabb"]


def test_keys_take_turns_when_there_are_more_of_them_than_places():
    recorded, order = Recorded(1), ""
    recorded.enter("aaabbbcccddd")
    while recorded.running:
        assert len(recorded.running) <= OVERDRAFT
        order += recorded.keys[0]
        recorded.finish_oldest()
    assert order == "ababcdabcdcd"


def test_work_that_is_larger_than_the_capacity_runs_and_blocks_no_other_key():
    recorded = Recorded(100)
    recorded.enter("aa", size=5000)
    recorded.enter("b", size=10)
    assert recorded.keys == "ab"


def test_any_sequence_of_arrivals_and_withdrawals_stays_bounded_and_drains():
    chance, recorded, entered = random.Random(1), Recorded(6), []
    for _ in range(3000):
        if entered and chance.random() < 0.45:
            ticket = entered.pop(chance.randrange(len(entered)))
            if ticket.admitted:
                recorded.running.remove(ticket)
            recorded.queue.leave(ticket)
        else:
            entered += recorded.enter(chance.choice("aaaaabbcdefgh"), chance.randint(1, 3))
        assert sum(ticket.size for ticket in recorded.running) < OVERDRAFT * 6 + 3
    while recorded.running:
        recorded.finish_oldest()
    assert all(ticket.admitted for ticket in entered)


async def test_a_wait_that_is_cancelled_gives_up_its_place():
    queue = FairQueue(1)
    async with queue.hold("a"):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0), queue.hold("a"):
                pass
    assert queue.would_admit("a")


async def test_a_key_that_blocks_every_thread_delays_no_other_key():
    loop, release = asyncio.get_running_loop(), threading.Event()
    with FairThreads(2, "test") as threads:
        current_key.set("greedy")
        blocked = [loop.run_in_executor(threads, release.wait, 60) for _ in range(10)]
        blocked.pop().cancel()
        current_key.set("quiet")
        assert await loop.run_in_executor(threads, pow, 2, 3) == 8
        with pytest.raises(ZeroDivisionError):
            await loop.run_in_executor(threads, divmod, 1, 0)
        assert not any(call.done() for call in blocked)
        release.set()
    assert await asyncio.gather(*blocked) == [True] * 9
