import contextlib

import pytest

from kernelgate.errors import CheckpointError
from kernelgate.fairness import current_key
from kernelgate.sessions.checkpoints.backlog import Backlog


@pytest.mark.parametrize(
    "held",
    [
        pytest.param([("mine", 1)] * 4, id="the session's count"),
        pytest.param([(str(number), 1) for number in range(32)], id="the server's count"),
        pytest.param([("another", 500)], id="the bytes"),
    ],
)
async def test_a_full_backlog_refuses_after_its_wait_and_admits_once_it_has_room(held):
    backlog = Backlog(320, wait_s=0.05)
    async with contextlib.AsyncExitStack() as stack:
        for entry in held:
            await stack.enter_async_context(backlog.place(*entry))
        with pytest.raises(CheckpointError, match="still being stored"):
            await stack.enter_async_context(backlog.place("mine", 1))
    async with backlog.place("mine", 1):
        pass


async def test_one_key_s_backlog_keeps_no_other_key_waiting():
    backlog = Backlog(320, wait_s=0.05)
    current_key.set("greedy")
    async with backlog.place("huge", 5000):
        current_key.set("quiet")
        async with backlog.place("small", 100):
            with pytest.raises(CheckpointError):
                async with backlog.place("beyond its share", 100):
                    pass
