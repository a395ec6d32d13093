"""When the warm pool refills."""

import asyncio

import pytest

from kernelgate.kernels import pool


class Member:
    alive = True
    working = True

    def __init__(self):
        self.asked = asyncio.Semaphore(0)

    def at_work(self):
        self.asked.release()
        return self.working

    async def stop(self):
        self.alive = False


@pytest.mark.parametrize("cause", ["it rests", "another claim", "the bound"])
def test_a_refill_waits_for_a_claimant_at_work_until(cause, monkeypatch):
    monkeypatch.setattr(pool, "_MAX_YIELD_S", 0 if cause == "the bound" else 3600)

    async def scenario():
        made = asyncio.Queue()

        async def make():
            made.put_nowait(member := Member())
            return member

        warm = pool.Pool(make, lambda: True, 1, 1, Member.at_work)
        claimed = await made.get()
        assert warm.claim() is claimed
        if cause != "the bound":
            for _ in range(2):
                await claimed.asked.acquire()
            assert made.empty()
        if cause == "it rests":
            claimed.working = False
        elif cause == "another claim":
            assert warm.claim() is None
        assert await made.get() is not claimed
        assert len(warm) == 1
        await warm.close()

    asyncio.run(asyncio.wait_for(scenario(), 30))
