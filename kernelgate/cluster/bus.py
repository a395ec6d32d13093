"""Redis: trimmed streams, consumer groups, and the keys' request rates."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, NamedTuple

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis

from kernelgate.accounts.access import LocalRateLimiter
from kernelgate.errors import ConfigurationError, Unavailable
from kernelgate.settings import Settings

NOTIFICATIONS = "kernelgate:news"
RUNS = "kernelgate:runs"
_GROUP = "workers"
_LENGTH = 10_000
_UNUSED_S = 3600
_BLOCK_MS = 1000
_RATE_LIMIT_SCRIPT = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local paid = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + 60 / ARGV[1]
if paid - now > 60.001 then return tostring(paid - now - 60) end
redis.call('SET', KEYS[1], string.format('%.6f', paid), 'EX', 61)
return '0'
"""

log = logging.getLogger(__name__)


class BusDown(Unavailable):
    pass


class Entry(NamedTuple):
    stream: str
    id: bytes
    body: bytes


def inbox(process_id: str) -> str:
    return f"kernelgate:inbox:{process_id}"


def queue(group: str | None) -> str:
    """For sessions that no worker holds: of one runtime group, or of any."""
    return f"kernelgate:queue:{group or 'any'}"


class Bus:
    def __init__(self, settings: Settings) -> None:
        assert settings.redis_url
        url = settings.redis_url.get_secret_value()
        try:
            pool: Any = BlockingConnectionPool.from_url(
                url, max_connections=32, timeout=5, socket_timeout=5, socket_connect_timeout=2
            )
        except ValueError as error:
            raise ConfigurationError(f"setting redis_url: {error}") from error
        self._redis: Any = Redis.from_pool(pool)
        self._local_limiter = LocalRateLimiter()
        self._down = False

    async def aclose(self) -> None:
        await self._redis.aclose()

    async def add(self, stream: str, body: bytes | str) -> Entry:
        with self._translating_errors():
            steps = self._redis.pipeline(transaction=False)
            steps.xadd(stream, {"body": body}, maxlen=_LENGTH).expire(stream, _UNUSED_S)
            return Entry(stream, (await steps.execute())[0], b"")

    async def try_add(self, stream: str, body: bytes | str) -> None:
        """Does nothing while Redis is down. Readers also poll the database, so they only wait."""
        with contextlib.suppress(BusDown):
            await self.add(stream, body)

    async def remove(self, entry: Entry) -> bool:
        """True for only one caller, which so has the entry to itself."""
        with self._translating_errors():
            return bool(await self._redis.xdel(entry.stream, entry.id))

    async def take(
        self, consumer: str, streams: Sequence[str], block_ms: int = _BLOCK_MS
    ) -> list[Entry]:
        """Entries that no other worker gets. None is redelivered: senders retry."""
        try:
            with self._translating_errors():
                try:
                    named = dict.fromkeys(streams, ">")
                    read = await self._redis.xreadgroup(_GROUP, consumer, named, 1, block_ms, True)
                except ResponseError:
                    await self._make_groups(streams)
                    return []
            return [entry for entry in _entries(read) if await self.remove(entry)]
        except BusDown:
            await asyncio.sleep(0.25)
            return []

    async def follow(self, stream: str, *, own: bool = False) -> AsyncIterator[Entry]:
        """Every entry from now on. Those of one's `own` stream are deleted once read."""
        last = b"0" if own else b"$"
        while True:
            try:
                with self._translating_errors():
                    entries = _entries(await self._redis.xread({stream: last}, 500, _BLOCK_MS))
                    for entry in entries:
                        last = entry.id
                        yield entry
                    if own and entries:
                        await self._redis.xdel(stream, *(entry.id for entry in entries))
            except BusDown:
                await asyncio.sleep(0.25)

    async def forget(self, process_id: str, streams: Sequence[str] = ()) -> None:
        with contextlib.suppress(BusDown), self._translating_errors():
            await self._redis.delete(inbox(process_id))
            for stream in streams:
                with contextlib.suppress(ResponseError):
                    await self._redis.xgroup_delconsumer(stream, _GROUP, process_id)

    async def wait_s(self, key_id: str, per_minute: int) -> float:
        """A `RateLimiter` for all gateways. While Redis is down, each keeps its own."""
        if not self._down:
            with contextlib.suppress(BusDown), self._translating_errors():
                return float(
                    await self._redis.eval(
                        _RATE_LIMIT_SCRIPT, 1, f"kernelgate:pace:{key_id}", per_minute
                    )
                )
        return await self._local_limiter.wait_s(key_id, per_minute)

    async def _make_groups(self, streams: Sequence[str]) -> None:
        for stream in streams:
            try:
                await self._redis.xgroup_create(stream, _GROUP, id="0", mkstream=True)
            except ResponseError as error:
                if "BUSYGROUP" not in str(error):
                    raise

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            if not self._down:
                log.error("cannot use Redis: %s", error)
            self._down = True
            raise BusDown("the server cannot reach its queue") from error
        self._down = False


def _entries(read: Any) -> list[Entry]:
    return [
        Entry(stream.decode(), id, fields[b"body"])
        for stream, entries in read or ()
        for id, fields in entries
    ]
