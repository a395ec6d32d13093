import asyncio
import logging
import socket
from ipaddress import ip_address

import pytest

from kernelgate.egress import dialer
from tests.egress import sites
from tests.egress.client import Asker


@pytest.fixture
def site():
    with sites.serving() as site:
        yield site


def asker(site, **more):
    return Asker(network={"hosts": [site.authority], "private_ranges": [sites.ADDRESS], **more})


async def test_a_named_host_in_a_closed_range_is_refused_unless_the_range_is_listed():
    with sites.serving(address="127.0.0.1") as site:
        hosts = [f"{host}:{site.port}" for host in ("localhost", "[::ffff:127.0.0.1]", "127.0.0.1")]
        for host in hosts:
            closed = Asker(network={"hosts": [f"*:{site.port}"]})
            assert (await closed.get(host, "CONNECT")).status == 403
            assert b"no public address" in (await closed.get(f"http://{host}/")).body
        assert not site.requests
        listed = Asker(network={"hosts": hosts, "private_ranges": ["127.0.0.1/32"]})
        assert (await listed.get(f"http://localhost:{site.port}/")).body == b"hello"


async def test_only_a_named_host_is_looked_up_and_its_checked_address_is_used(site, monkeypatch):
    asked, answers = [], [["127.0.0.3", sites.ADDRESS], ["127.0.0.3"]]

    def look_up(host, *_, **__):
        asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (a, 0)) for a in answers.pop(0)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    client = asker(site, hosts=[f"shifty.test:{site.port}"])
    assert (await client.get(f"http://secret.shifty.test:{site.port}/")).status == 403
    assert (await client.get(f"http://shifty.test:{site.port}/")).body == b"hello"
    assert asked == ["shifty.test"]
    assert (await client.get(f"http://shifty.test:{site.port}/")).status == 403


def test_the_hosts_own_address_is_recognised():
    assert dialer.is_own(ip_address("127.0.0.1"))


async def test_one_request_goes_out_with_the_host_that_was_checked(site):
    first = (
        f"GET {site.url}?q=1 HTTP/1.1\r\nHost: other\r\nProxy-Authorization: x\r\nX-Mine: 1\r\n\r\n"
    )
    line = await asker(site).send(first + "GET /second HTTP/1.1\r\nHost: other\r\n\r\n")
    assert line.body == b"hello"
    assert site.requests == [
        ("/?q=1", {"Host": site.authority, "X-Mine": "1", "Connection": "close"})
    ]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"", 400),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 70_000, 431),
        (b"CONNECT /pip/x HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"GET ftp://127.0.0.2/ HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"GET http://a@127.0.0.2/ HTTP/1.1\r\nHost: x\r\n\r\n", 400),
        (b"GET /cargo/six/ HTTP/1.1\r\nHost: x\r\n\r\n", 404),
    ],
    ids=range(7),
)
async def test_a_bad_request_gets_its_reason(site, sent, status):
    line = await asker(site).send(sent)
    assert line.status == status and line.body.startswith(b"kernelgate: ")


async def test_a_host_that_is_down_is_502():
    with socket.socket() as unheard:
        unheard.bind((sites.ADDRESS, 0))
        authority = f"{sites.ADDRESS}:{unheard.getsockname()[1]}"
        client = Asker(network={"hosts": [authority], "private_ranges": [sites.ADDRESS]})
        assert (await client.get(authority, "CONNECT")).status == 502


async def test_bytes_are_bounded_for_a_connection_and_for_a_key(site):
    client = asker(site, connection_mb=2, hourly_mb=3)
    cut = await client.get(f"{site.url}/megabytes/9")
    assert not cut.whole and 1 << 20 < len(cut.heard) <= 2 << 20
    assert not (await client.get(f"{site.url}/megabytes/1")).whole
    assert (await client.get(f"{site.url}/")).status == 429
    assert (await client.get(f"{site.url}/", key="another")).body == b"hello"


async def test_connections_are_bounded_for_a_key(site):
    client = asker(site, connections=2)
    held = [asyncio.create_task(client.get(site.authority, "CONNECT")) for _ in range(2)]
    await asyncio.sleep(0)
    assert (await client.get(f"{site.url}/")).status == 429
    assert (await client.get(f"{site.url}/", key="another")).status == 200
    for task in held:
        task.cancel()
    await asyncio.wait(held)
    assert (await client.get(f"{site.url}/")).status == 200


@pytest.mark.parametrize(
    ("bound", "cause"), [("idle_s", b"idle for"), ("connection_s", b"open for")]
)
async def test_time_is_bounded(site, bound, cause):
    line = await asker(site, **{bound: 0.05}).send("GET http")
    assert line.status == 504 and cause in line.body


async def test_each_connection_is_one_log_line_without_its_path(site, caplog):
    caplog.set_level(logging.INFO, "kernelgate.egress")
    line = await asker(site).get(f"{site.url}/?token=mine")
    await asker(site, hosts=[]).get(site.authority, "CONNECT")
    passed, refused = caplog.records
    assert (passed.session_id, passed.key_id, passed.outcome) == ("session", "key", "ok")
    assert (passed.target, passed.address) == (site.authority, sites.ADDRESS)
    assert passed.bytes_received == len(line.heard) and "mine" not in str(vars(passed))
    assert (refused.outcome, refused.address) == ("refused", "")
