"""Connections to servers inside this machine's sandboxes, within their keys' bounds."""

import asyncio
import collections
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from sqlalchemy import Connection

from kernelgate.accounts.budgets import require_open
from kernelgate.egress.connection import Usage
from kernelgate.errors import InvalidField, OverQuota, TooLarge, Unavailable
from kernelgate.guest import tunnel
from kernelgate.kernels.connections import GuestConnection
from kernelgate.schemas.sessions import Caller
from kernelgate.service.interface import PortStream
from kernelgate.sessions.session import LiveSession
from kernelgate.settings.ports import PortSettings
from kernelgate.store import audit, sessions
from kernelgate.store.database import Database

_WAKE_S = 90
_HOUR_S = 3600


class StoredPorts:
    """The part that needs no sandbox, and so is the same in a cluster."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def allow(self, caller: Caller, session_id: str, port: int) -> None:
        def record(db: Connection) -> None:
            sessions.get(db, session_id, caller)
            require_open(db, session_id)
            audit.add(db, caller.key_id, "port", "opened", session=session_id, port=port)

        if port == tunnel.PORT:
            raise InvalidField("port", f"{port} is kept for the sandbox's proxy. Use another")
        await self._db.write(record)

    async def owner(self, session_id: str) -> Caller:
        return Caller(key_id=(await self._db.read(sessions.get, session_id)).key_id)


class LocalPorts(StoredPorts):
    def __init__(
        self,
        db: Database,
        settings: PortSettings,
        open_session: Callable[[Caller, str], Awaitable[LiveSession]],
        starting: Callable[[Caller], contextlib.AbstractAsyncContextManager[None]],
    ) -> None:
        super().__init__(db)
        self._settings = settings
        self._open_session = open_session
        self._starting = starting
        self._usage = collections.defaultdict[str, Usage](Usage)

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
    def __init__(
        self, connection: GuestConnection, live: LiveSession, usage: Usage, settings: PortSettings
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
        self._live.used_at = time.monotonic()
        self._size += size
        _charge(self._usage, self._settings, size)
        if self._size > self._settings.connection_mb << 20:
            raise TooLarge(f"a connection to a port may carry {self._settings.connection_mb} MB")


def _charge(usage: Usage, settings: PortSettings, size: int) -> None:
    if usage.add(size) > settings.hourly_mb << 20:
        problem = f"the key's ports have carried their {settings.hourly_mb} MB for this hour"
        raise OverQuota(problem, "ports.hourly_mb", usage.since + _HOUR_S - time.monotonic())
