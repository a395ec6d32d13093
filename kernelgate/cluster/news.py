"""Tells gateways which sessions and runs have something new in the database."""

import asyncio
import weakref

from kernelgate.cluster.bus import NEWS, Bus
from kernelgate.tasks import wait_briefly

_POLL_S = 1
"""News can be lost, so whoever waits for it also looks this often."""


class Herald:
    """A worker's side."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._topics: set[str] = set()
        self._any = asyncio.Event()

    def tell(self, topic: str) -> None:
        self._topics.add(topic)
        self._any.set()

    async def run(self) -> None:
        while await self._any.wait():
            self._any.clear()
            topics, self._topics = self._topics, set()
            await self._bus.ring(NEWS, " ".join(topics))


class News:
    """A gateway's side."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._awaited = weakref.WeakValueDictionary[str, asyncio.Event]()

    def next(self, topic: str) -> asyncio.Event:
        """Get it before reading the database, and wait for it afterwards."""
        return self._awaited.setdefault(topic, asyncio.Event())

    async def listen(self) -> None:
        async for entry in self._bus.follow(NEWS):
            for topic in entry.body.decode().split():
                if event := self._awaited.pop(topic, None):
                    event.set()


async def wait(news: asyncio.Event, seconds: float = _POLL_S) -> None:
    await wait_briefly(news, min(seconds, _POLL_S))
