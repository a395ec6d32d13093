"""The cluster's use of Redis: streams between processes, and API keys' request rates."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ReadOnlyError, RedisClusterException

from kernelgate.accounts.access import LocalRateLimiter
from kernelgate.errors import ConfigurationError, Unavailable
from kernelgate.settings import Settings

NOTIFICATIONS = "kernelgate:news"
"""The stream on which workers name the sessions and runs that have changed."""
RUNS = "kernelgate:runs"
"""The stream that wakes a worker when a run has been queued."""
_GROUP = "workers"
_MAX_STREAM_ENTRIES = 10_000
_STREAM_EXPIRY_S = 3600
_BLOCK_MS = 1000
_LOG_AGAIN_S = 60
_TIMEOUTS: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 2}
# A sender withdraws a call that nobody has taken after a second. An older entry may be one that was
# already served, and that has come back with an old save or a promoted replica.
_TAKE_SCRIPT = """
local clock = redis.call('TIME')
local age_ms = clock[1] * 1000 + clock[2] / 1000 - string.match(ARGV[1], '%d+')
if age_ms > 2000 then return 0 end
return redis.call('XDEL', KEYS[1], ARGV[1])
"""
# This is the algorithm of `LocalRateLimiter`, on Redis's clock.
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
    """Redis cannot be reached, or has failed a command."""


class Entry(NamedTuple):
    """One message in a Redis stream."""

    stream: str
    id: bytes
    body: bytes


def inbox(process_id: str) -> str:
    """Returns the name of the stream that only this gateway or worker reads."""
    return f"kernelgate:inbox:{process_id}"


def queue(group: str | None) -> str:
    """Returns the name of the stream for calls on sessions that no worker holds.

    The workers of one runtime group read it, or all workers if `group` is None. A worker reads two
    queues in one command, so the braces put them all in one Redis Cluster slot.
    """
    return f"kernelgate:{{queue}}:{group or 'any'}"


class Bus:
    """Carries messages between gateways and workers, on a single Redis or a Redis Cluster.

    A message may be lost, so whatever must last is also in the database. The bus is also the
    `RateLimiter` that all gateways share.
    """

    def __init__(self, settings: Settings) -> None:
        assert settings.redis_url
        self._url = settings.redis_url.get_secret_value()
        try:
            self._pool: Any = BlockingConnectionPool.from_url(
                self._url, max_connections=32, timeout=5, **_TIMEOUTS
            )
        except ValueError as error:
            raise ConfigurationError(f"setting redis_url: {error}") from error
        self._single: Any = Redis.from_pool(self._pool)
        self._client: Any = None
        """The client that suits the server's mode. It is None until the server is reached."""
        self._local_limiter = LocalRateLimiter()
        self._down = False
        self._log_at = 0.0

    async def aclose(self) -> None:
        for client in {self._single, self._client or self._single}:
            await client.aclose()

    async def add(self, stream: str, body: bytes | str) -> Entry:
        """Appends a message, and returns an entry without its body, for `withdraw`."""
        async with self._use_client() as redis:
            steps = redis.pipeline(transaction=False)
            steps.xadd(stream, {"body": body}, maxlen=_MAX_STREAM_ENTRIES)
            steps.expire(stream, _STREAM_EXPIRY_S)
            return Entry(stream, (await steps.execute())[0], b"")

    async def try_add(self, stream: str, body: bytes | str) -> None:
        """Appends a message, or drops it if Redis is down. Readers also poll the database."""
        with contextlib.suppress(BusDown):
            await self.add(stream, body)

    async def withdraw(self, entry: Entry) -> bool:
        """Deletes an entry. Returns True if no worker had taken it, and then none will."""
        async with self._use_client() as redis:
            return bool(await redis.xdel(entry.stream, entry.id))

    async def take(
        self, consumer: str, streams: Sequence[str], block_ms: int = _BLOCK_MS
    ) -> list[Entry]:
        """Waits for entries, and returns those that this worker alone has got, if any.

        No entry is delivered twice: its sender retries instead.
        """
        try:
            async with self._use_client() as redis:
                try:
                    named = dict.fromkeys(streams, ">")
                    read = await redis.xreadgroup(_GROUP, consumer, named, 1, block_ms, True)
                except ResponseError as error:
                    # Redis unblocks a reader whose stream has expired.
                    if not str(error).startswith(("NOGROUP", "UNBLOCKED")):
                        raise
                    await _make_groups(redis, streams)
                    return []
                return [
                    entry
                    for entry in _entries(read)
                    if await redis.eval(_TAKE_SCRIPT, 1, entry.stream, entry.id)
                ]
        except BusDown:
            await asyncio.sleep(0.25)
            return []

    async def follow(self, stream: str, *, own: bool = False) -> AsyncIterator[Entry]:
        """Yields each new entry of the stream, and waits out any failure of Redis.

        The caller's `own` stream is read from its start, and its entries are deleted once read.
        """
        last = b"0" if own else b"$"
        while True:
            try:
                async with self._use_client() as redis:
                    entries = _entries(await redis.xread({stream: last}, 500, _BLOCK_MS))
                    for entry in entries:
                        last = entry.id
                        yield entry
                    if own and entries:
                        await redis.xdel(stream, *(entry.id for entry in entries))
            except BusDown:
                await asyncio.sleep(0.25)

    async def remove_process(self, process_id: str, streams: Sequence[str] = ()) -> None:
        """Deletes a departed process's inbox, and takes it out of those streams' groups."""
        with contextlib.suppress(BusDown):
            async with self._use_client() as redis:
                await redis.delete(inbox(process_id))
                for stream in streams:
                    with contextlib.suppress(ResponseError):
                        await redis.xgroup_delconsumer(stream, _GROUP, process_id)

    async def count_request(self, key_id: str, per_minute: int) -> float:
        """Counts a request and returns 0, or returns the seconds until the API key may make one.

        All gateways share the count. While Redis is down, each keeps its own.
        """
        if not self._down:
            with contextlib.suppress(BusDown):
                async with self._use_client() as redis:
                    name = f"kernelgate:pace:{key_id}"
                    return float(await redis.eval(_RATE_LIMIT_SCRIPT, 1, name, per_minute))
        return await self._local_limiter.count_request(key_id, per_minute)

    @contextlib.asynccontextmanager
    async def _use_client(self) -> AsyncIterator[Any]:
        """Yields the Redis client, and raises any failure of Redis in the block as `BusDown`.

        Failures are logged at most once a minute.
        """
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            yield self._client or await self._choose_client()
        except (RedisError, RedisClusterException, OSError) as error:
            self._down = True
            if time.monotonic() >= self._log_at:
                self._log_at = time.monotonic() + _LOG_AGAIN_S
                log.error("cannot use Redis: %s", error)
            if isinstance(error, ReadOnlyError):
                # After a failover, new connections reach the new primary.
                await self._pool.disconnect(inuse_connections=False)
            raise BusDown("the server cannot reach its queue") from error
        finally:
            # The client uses `wait_for`, which in Python 3.11 can swallow a cancellation.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError
        self._down = False

    async def _choose_client(self) -> Any:
        """Asks the server whether it is a Redis Cluster, and keeps the client that suits it."""
        is_cluster = False
        # An account that may not ask is taken to be on a single Redis.
        with contextlib.suppress(ResponseError):
            is_cluster = (await self._single.info("cluster")).get("cluster_enabled")
        if is_cluster and not self._client:
            # A command is never sent again, since that could put a call in a queue twice.
            self._client = RedisCluster.from_url(
                self._url, max_connections=1024, retry=Retry(NoBackoff(), 0), **_TIMEOUTS
            )
        self._client = self._client or self._single
        return self._client


async def _make_groups(redis: Any, streams: Sequence[str]) -> None:
    """Creates each stream and the workers' consumer group on it, unless they exist."""
    for stream in streams:
        try:
            await redis.xgroup_create(stream, _GROUP, id="0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise


def _entries(read: Any) -> list[Entry]:
    return [
        Entry(stream.decode(), id, fields[b"body"])
        for stream, entries in read or ()
        for id, fields in entries
    ]
