"""`/v1/runs` and its stream."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosedOK, InvalidStatus

from tests.harness import eventually, printed, receive_until
from tests.runs.calls import accepted, finish, post, run

RANDOM = "import uuid; print(uuid.uuid4())"


def stream(client, run, after=0):
    return client.socket(f"/v1/runs/{run['id']}/stream?after={after}")


def test_the_other_route_takes_lang_and_the_sandbox_goes_afterwards(server, client):
    before = server.sandboxes()
    reply = client.post("/api/execute", json={"lang": "PY", "code": "print(6 * 7)"})
    done = finish(client, accepted(reply))
    assert (done["status"], done["exit_code"], done["stdout"]) == ("ok", 0, "42\n")
    assert done["duration_ms"] > 0 and done["cpu_ms"] > 0 and 0 < done["peak_memory_mb"] < 16
    assert client.get(f"/v1/runs/{done['id']}").json() == done
    eventually(lambda: server.sandboxes() <= before)


def test_a_run_that_outlasts_the_wait_is_polled(client):
    reply = post(client, "import time; time.sleep(1); print('late')", wait_s=0)
    assert reply.status_code == 202 and reply.json()["status"] in ("queued", "running")
    done = finish(client, reply.json())
    assert done["stdout"] == "late\n" and done["duration_ms"] >= 1000


def test_calls_with_one_idempotency_key_make_one_run(client):
    key = uuid.uuid4().hex
    with ThreadPoolExecutor(4) as threads:
        runs = [*threads.map(lambda _: run(client, RANDOM, idempotency_key=key), range(4))]
    runs.append(run(client, RANDOM, idempotency_key=key))
    assert len({(each["id"], each["status"], each["stdout"]) for each in runs}) == 1
    assert runs[0]["status"] == "ok"


def test_another_key_sees_nothing_of_a_run(server, client):
    other, key = server.new_key(), uuid.uuid4().hex
    mine = accepted(post(client, "import time; time.sleep(1)", wait_s=0, idempotency_key=key))
    for _ in ("in flight", "stored"):
        assert other.get(f"/v1/runs/{mine['id']}").status_code == 404
        with pytest.raises(InvalidStatus, match="404"), stream(other, mine):
            pass
        finish(client, mine)
    assert run(other, RANDOM, idempotency_key=key)["id"] != mine["id"]
    assert client.get("/v1/runs/no-such-run").status_code == 404


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"code": "é" * 32769}, 413, "code"),
        ({"stdin": "x" * (2**24 + 1)}, 413, "stdin"),
        ({"args": ["x" * 40000] * 2}, 413, "args"),
        ({"args": [""] * 1025}, 422, "args"),
        ({"args": ["a\0b"]}, 422, "NUL"),
        ({"args": "one two"}, 422, "args"),
        ({"code": None}, 422, "code"),
        ({"language": "cobol"}, 422, "cpp, go, java, javascript, python"),
        ({"language": "go", "lang": "js"}, 422, "differ"),
        ({"limits": {"memory_mb": 10**6}}, 422, "limits.memory_mb"),
        ({"limits": {"timeout_s": 0}}, 422, "limits.timeout_s"),
        ({"limits": {"network": True}}, 422, "limits.network"),
    ],
)
def test_a_bad_request_is_refused_by_name(client, fields, status, named):
    reply = client.post("/v1/runs", json={"code": "print(1)", **fields})
    assert reply.status_code == status
    assert named in reply.json()["error"]["message"]


def test_the_largest_code_and_arguments_are_taken(client):
    code = "import sys; print(len(sys.argv[1])) #".ljust(64 << 10, "x")
    assert run(client, code, args=["\x01" * (64 << 10)])["stdout"] == "65536\n"


def test_the_stream_is_numbered_and_can_be_resumed_or_read_afterwards(client):
    code = "import sys, time; print('one'); time.sleep(1); print('two', file=sys.stderr)"
    started = accepted(post(client, code, wait_s=0))
    with stream(client, started) as socket:
        first = receive_until(socket, "stream")
    with stream(client, started, first[-1]["seq"]) as socket:
        events = first + receive_until(socket, "execution_done")
        with pytest.raises(ConnectionClosedOK):
            socket.recv(60)
    assert [event["seq"] for event in events] == [*range(1, len(events) + 1)]
    assert (printed(events), printed(events, "stderr")) == ("one\n", "two\n")
    assert events[-1]["content"] == finish(client, started)
    with stream(client, started, 1) as socket:
        assert [*map(json.loads, socket)] == events[1:]
    with stream(client, started, len(events)) as socket:
        assert [*socket] == []


def test_the_stream_holds_more_than_the_run_but_is_bounded_too(client):
    done = run(client, "print('€' * 1_000_000)")
    with stream(client, done) as socket:
        events = receive_until(socket, "execution_done")
    assert [event["type"] for event in events[-2:]] == ["truncated", "execution_done"]
    assert set(printed(events)) == {"€"} and 300_000 < len(printed(events)) <= 2**20 // 3
    assert len(json.dumps(done)) < 100_000
