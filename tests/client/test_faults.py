import time

import pytest

from kernelgate.client import Client, Unreachable
from kernelgate.client.transport import Backoff, refusal
from kernelgate.errors import Refusal


@pytest.fixture
def remote(cable, client, shared_id):
    with Client(cable.url, client.token) as sdk:
        yield sdk.attach(shared_id)


def test_a_cell_whose_reply_is_lost_is_sent_again_and_runs_once(cable, remote):
    before = remote.run("count = 0").version
    cable.lose_reply_to = b"count += 1"
    assert remote.run("count += 1; count").result == "1"
    assert cable.sent.count(b"count += 1") == 2
    assert remote.versions()[-1].version == before + 1


def test_a_try_whose_reply_is_lost_is_sent_again_and_runs_once(cable, remote):
    before = remote.run("count = 0").version
    cable.lose_reply_to = b"count += 1"
    assert remote.try_code(["count += 1"]).kept == 0
    assert cable.sent.count(b"count += 1") == 2
    assert (remote.versions()[-1].version, remote.run("count").result) == (before + 1, "1")


def test_a_request_without_a_key_is_never_sent_again(cable, remote):
    cable.lose_reply_to = b"/restart"
    with pytest.raises(Unreachable):
        remote.restart()
    assert cable.sent.count(b"/restart") == 1


def test_a_dropped_stream_resumes_with_no_gap_and_no_repeat(cable, remote):
    code = """import os, time
for n in range(3):
    print(n, flush=True)
    while not os.path.exists(str(n)): time.sleep(0.02)"""
    stream, events = remote.stream(code), []
    for event in stream:
        events.append(event)
        if number := event.text.strip():
            remote.info()
            cable.cut()
            # This read is retried, and leaves a sound connection for the upload, which is not.
            remote.info()
            remote.upload(number, b"")
    assert "".join(event.text for event in events) == "0\n1\n2\n"
    assert [event.seq for event in events] == sorted({event.seq for event in events})
    assert cable.sent.count(b"/stream?after=") == 4
    assert stream.execution.status == "ok"


def test_a_server_that_stays_away_ends_the_wait(cable, client, session):
    with Client(cable.url, client.token, retry_s=0.5) as sdk:
        remote = sdk.attach(session.id)
        stream = remote.stream("import time; time.sleep(600)")
        next(stream)
        cable.close()
        for call in (lambda: [*stream], lambda: remote.run("1")):
            with pytest.raises(Unreachable, match=cable.url):
                call()


async def test_only_a_passing_refusal_is_waited_out_and_only_within_the_time_allowed():
    began = time.monotonic()
    await Backoff(60).wait(refusal(503, b"<h1>A proxy's page</h1>", "1"))
    assert time.monotonic() - began > 0.9
    for status, retry_after in ((500, None), (409, None), (429, "3600")):
        with pytest.raises(Refusal, match=str(status)):
            await Backoff(60).wait(refusal(status, b"", retry_after))
