"""Tells gateways which sessions and runs have something new in the database."""

import asyncio
import weakref

from kernelgate.cluster.bus import NOTIFICATIONS, Bus
from kernelgate.tasks import wait_briefly

_POLL_S = 1
"""A notification can be lost, so whoever waits for one also polls this often."""


class Notifier:
    """Publishes, from a worker, the ids of the sessions and runs that have changed."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._topics: set[str] = set()
        self._any = asyncio.Event()

    def notify(self, topic: str) -> None:
        self._topics.add(topic)
        self._any.set()

    async def run(self) -> None:
        while await self._any.wait():
            self._any.clear()
            topics, self._topics = self._topics, set()
            await self._bus.try_add(NOTIFICATIONS, " ".join(topics))


class Subscriptions:
    """Wakes a gateway's waiting requests when their session or run has changed."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._awaited = weakref.WeakValueDictionary[str, asyncio.Event]()

    def subscribe(self, topic: str) -> asyncio.Event:
        """Returns an event that the next notification for this session or run id sets.

        Call it before reading the database and wait afterwards, so that no change is missed.
        """
        return self._awaited.setdefault(topic, asyncio.Event())

    async def listen(self) -> None:
        async for entry in self._bus.follow(NOTIFICATIONS):
            for topic in entry.body.decode().split():
                if event := self._awaited.pop(topic, None):
                    event.set()


async def wait(event: asyncio.Event, seconds: float = _POLL_S) -> None:
    """Waits for a notification, but no longer than until the next poll is due."""
    await wait_briefly(event, min(seconds, _POLL_S))
