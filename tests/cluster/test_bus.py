"""The bus on real Redis servers: a cluster, a failover, an old save, and one that refuses it."""

import asyncio
import contextlib

import pytest

from kernelgate.cluster import bus as streams
from kernelgate.cluster.bus import Bus, BusDown
from kernelgate.settings import Settings
from tests.cluster import engines

QUEUES = [streams.queue("a-group"), streams.queue(None)]


@pytest.fixture
def redis():
    with contextlib.closing(engines.Redis()) as server:
        yield server.launch().ready()


def bus_on(server):
    settings = Settings(redis_url=server.url(), database_url="unused", blob_url="unused")
    return contextlib.aclosing(Bus(settings))


async def next_body(bus, names, stream, body):
    """Sends until a worker takes it, as a gateway does."""
    async with asyncio.timeout(30):
        while True:
            await bus.try_add(stream, body)
            if entries := await bus.take("worker", names, 10):
                return entries[0].body.decode()


@pytest.mark.parametrize("shards", [1, 3], ids=["one shard", "three shards"])
async def test_everything_works_on_a_redis_cluster(shards, caplog):
    with engines.redis_cluster(shards) as nodes:
        async with bus_on(nodes[-1]) as bus:
            # The first read only makes the consumer groups.
            assert await bus.take("worker", QUEUES, 1) == []
            for queue in QUEUES:
                assert await next_body(bus, QUEUES, queue, queue) == queue
            # Enough names to land on every shard.
            for name in "abcdefgh":
                inbox = streams.inbox(name)
                assert await bus.withdraw(await bus.add(inbox, "withdrawn"))
                await bus.add(inbox, name)
                async with contextlib.aclosing(bus.follow(inbox, own=True)) as entries:
                    assert (await anext(entries)).body.decode() == name
                assert await bus.count_request(name, 1) == 0 < await bus.count_request(name, 1)
                await bus.remove_process(name, QUEUES)
    assert "Redis" not in caplog.text


async def test_a_refused_read_is_logged_once(redis, caplog):
    with redis.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-xreadgroup")
    async with bus_on(redis) as bus:
        for _ in range(2):
            assert await bus.take("worker", QUEUES, 1) == []
            await bus.add(streams.RUNS, "other commands work")
    [line] = caplog.messages
    assert "cannot use Redis" in line and "xreadgroup" in line


async def test_a_connection_to_a_demoted_primary_is_given_up(redis):
    with redis.client() as client, contextlib.closing(engines.Redis()) as other:
        async with bus_on(redis) as bus:
            await bus.add(streams.RUNS, "before")
            assert len(client.client_list("normal")) == 2
            client.replicaof("127.0.0.1", other.launch().ready().port)
            with pytest.raises(BusDown):
                await bus.add(streams.RUNS, "refused")
            assert len(client.client_list("normal")) == 1


async def test_an_old_call_that_comes_back_with_a_save_is_not_served(redis):
    inbox = streams.inbox("worker")
    with redis.client() as client:
        minute_ago_ms = 1000 * (client.time()[0] - 60)
        client.xadd(inbox, {"body": "served long ago"}, id=f"{minute_ago_ms}-0")
    async with bus_on(redis) as bus:
        assert await next_body(bus, [inbox], inbox, "new") == "new"


async def test_a_cancellation_that_the_client_swallows_still_ends_the_reader(redis, monkeypatch):
    async def swallow(*arguments):
        asyncio.current_task().cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return []

    monkeypatch.setattr("redis.asyncio.Redis.xreadgroup", swallow)
    async with bus_on(redis) as bus:
        await asyncio.wait([reading := asyncio.create_task(bus.take("worker", QUEUES))])
    assert reading.cancelled()
