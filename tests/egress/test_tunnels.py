"""What the host makes of a relay that does not keep to the rules."""

import asyncio

import pytest

from kernelgate.guest.frames import Frame, FrameError
from kernelgate.guest.tunnel import MAX_CONNECTIONS, WINDOW
from kernelgate.kernels.tunnels import Tunnels


class Link:
    def __init__(self):
        self.died, self.sent = asyncio.Event(), asyncio.Queue()

    def send(self, _, parts, op, **fields):
        self.sent.put_nowait((op, *map(len, parts)))


def frame(op, *parts, id=1, **fields):
    return Frame("tunnel", {"op": op, "id": id, **fields}, list(parts))


@pytest.fixture
async def link():
    link = Link()
    yield link
    link.died.set()
    await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "frames",
    [
        [frame("open")],
        [frame("open", id=[])],
        [frame("open", id=number) for number in range(2, MAX_CONNECTIONS + 2)],
        [frame("data")],
        [frame("data", bytes(WINDOW)), frame("data", b"x")],
        [frame("ack", size=1)],
        [frame("ack", size="1")],
        [frame("close")],
    ],
)
async def test_a_frame_against_the_rules_is_an_error(link, frames):
    tunnels = Tunnels(link)
    for allowed in (frame("open"), frame("data", b"late", id=999), *frames[:-1]):
        tunnels.on_frame(allowed)
    with pytest.raises(FrameError):
        tunnels.on_frame(frames[-1])


async def test_the_host_sends_one_window_ahead_and_stops_when_the_sandbox_dies(link):
    tunnels = Tunnels(link)
    tunnels.on_frame(frame("open"))
    tunnels.serve(lambda stream: stream.write(bytes(3 * WINDOW)))
    assert await link.sent.get() == ("data", WINDOW)
    tunnels.on_frame(frame("ack", size=10))
    assert await link.sent.get() == ("data", 10)
    link.died.set()
    assert await link.sent.get() == ("abort",)
