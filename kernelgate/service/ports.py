"""Connections to servers inside this machine's sandboxes, within their keys' bounds."""

import asyncio
import collections
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from kernelgate.egress.connection import TrafficUsage
from kernelgate.errors import OverQuota, TooLarge, Unavailable
from kernelgate.kernels.connections import GuestConnection
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import PortStream
from kernelgate.sessions.session import LiveSession
from kernelgate.settings.ports import PortSettings

_WAKE_S = 90
_HOUR_S = 3600


class LocalPorts:
    """Opens connections, and counts each key's connections and bytes."""

    def __init__(
        self,
        settings: PortSettings,
        open_session: Callable[[Caller, str], Awaitable[LiveSession]],
        starting: Callable[[Caller], contextlib.AbstractAsyncContextManager[None]],
    ) -> None:
        self._settings = settings
        self._open_session = open_session
        self._starting = starting
        self._usage = collections.defaultdict[str, TrafficUsage](TrafficUsage)

    @contextlib.asynccontextmanager
    async def connect(
        self, caller: Caller, session_id: str, port: int
    ) -> AsyncIterator[PortStream]:
        settings, usage = self._settings, self._usage[caller.key_id]
        if usage.connections >= settings.connections:
            problem = f"the key already has {settings.connections} connections to ports"
            raise OverQuota(problem, "ports.connections", 0)
        _charge(usage, settings, 0)
        usage.connections += 1
        try:
            live = await self._open_session(caller, session_id)
            try:
                async with asyncio.timeout(_WAKE_S):
                    kernel = await live.reach(lambda: self._starting(caller))
            except TimeoutError:
                raise Unavailable("the session is busy with a start, a try or a replay") from None
            async with kernel.ports.connect(port) as connection:
                yield _Metered(connection, live, usage, settings)
        finally:
            usage.connections -= 1


class _Metered:
    """A connection whose bytes count against its key, and keep its session awake."""

    def __init__(
        self,
        connection: GuestConnection,
        live: LiveSession,
        usage: TrafficUsage,
        settings: PortSettings,
    ) -> None:
        self._connection = connection
        self._live = live
        self._usage = usage
        self._settings = settings
        self._size = 0

    async def read(self) -> bytes:
        data = await self._connection.read()
        self._count(len(data))
        return data

    async def write(self, data: bytes) -> None:
        self._count(len(data))
        await self._connection.write(data)

    def _count(self, size: int) -> None:
        self._live.mark_used()
        self._size += size
        _charge(self._usage, self._settings, size)
        if self._size > self._settings.connection_mb << 20:
            raise TooLarge(f"a connection to a port may carry {self._settings.connection_mb} MB")


def _charge(usage: TrafficUsage, settings: PortSettings, size: int) -> None:
    """Counts the bytes against the API key, and raises once it is over its hourly limit."""
    if usage.add(size) > settings.hourly_mb << 20:
        problem = f"the key's ports have carried their {settings.hourly_mb} MB for this hour"
        raise OverQuota(problem, "ports.hourly_mb", usage.since + _HOUR_S - time.monotonic())
