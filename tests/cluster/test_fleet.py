"""Two gateways and two workers, and what befalls them."""

import contextlib
import signal
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from kernelgate.store.s3 import S3Blobs
from tests.cluster.fleet import Fleet, paused
from tests.harness import (
    UNFINISHED,
    Client,
    Session,
    eventually,
    over_quota,
    printed,
    receive_until,
    refusal,
    thorough,
)
from tests.runs import calls

STALL = "print('began', flush=True); __import__('time').sleep(100)"
ROOMY = {"budget": {"iterations": 1000}, "limits": {"timeout_s": 120}}


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet.start()
        for member in (*fleet.workers, *fleet.gateways):
            member.stop()
            assert "Traceback" not in member.log, member.log


@pytest.fixture
def fleet(standing):
    standing.witness.requests.clear()
    yield standing.heal()
    for gateway in standing.gateways:
        if gateway.process.poll() is None and standing.roll():
            gateway.client.purge_made()


def at(gateway, session):
    return Session(gateway.client, session.id)


def test_any_gateway_serves_a_sessions_calls_and_its_stream(fleet):
    one, other = fleet.gateways
    session = one.client.session()
    with at(other, session).stream() as stream:
        session.value("seen = []; print('hello')")
        assert printed(receive_until(stream, "execution_done")) == "hello\n"
    sent = [at(fleet.gateways[n % 2], session).submit(f"seen.append({n})") for n in range(8)]
    assert {other.client.finish(reply.json())["status"] for reply in sent} == {"ok"}
    assert session.value("seen") == str([*range(8)])

    assert other.client.put(f"{session.path}/files/a.txt", content=b"text").status_code == 201
    version = session.run("text = open('a.txt').read()", checkpoint=True)["version"]
    session.value("text = None")
    assert at(other, session).fork(version=version).value("text") == "'text'"
    run = calls.begin(one.client, "print('began', flush=True); __import__('time').sleep(1)")
    assert calls.finish(other.client, run)["stdout"] == "began\n"


@pytest.mark.thorough
def test_a_keys_rate_and_quotas_hold_across_gateways(fleet):
    one, other = fleet.gateways
    hasty = one.new_key(requests_per_minute=2)
    assert [hasty.get("/v1/sessions").status_code for _ in range(2)] == [200, 200]
    over_quota(Client(other.url, hasty.token).get("/v1/sessions"), "requests_per_minute")
    single = one.new_key(sessions=1)
    single.session()
    over_quota(Client(other.url, single.token).post("/v1/sessions"), "sessions")
    single.purge_made()


def test_a_draining_worker_hands_its_sessions_over_with_their_variables(fleet):
    session = fleet.gateways[0].client.session()
    session.value("import os; token = os.urandom(8).hex(); open('kept', 'w').write(token)")
    token, leaving = session.value("token", checkpoint=False), fleet.holder(session)
    assert leaving.stop() == 0
    assert session.value("token == open('kept').read() and token") == token
    assert fleet.holder(session) is not leaving


@pytest.mark.parametrize("fate", ["killed", "paused"])
def test_a_started_cell_is_lost_with_its_worker_and_the_rest_goes_on_elsewhere(fleet, fate):
    client = fleet.gateways[0].client
    run = calls.begin(client)
    [(name,)] = fleet.query(f"SELECT worker_id FROM orders WHERE id = '{run['id']}'")
    [doomed] = [worker for worker in fleet.workers if worker.worker_id() == name]
    session = eventually(lambda: doomed.has((new := client.session(**ROOMY)).id) and new, 120)
    session.value("x = 'saved'", checkpoint=True)
    started = session.start(f"x = 'unsaved'; {fleet.telling('started')}; {STALL}")
    waiting = session.submit(f"{fleet.telling('waiting')}; x").json()
    sandboxes = doomed.sandbox_pids()
    with contextlib.ExitStack() as stack:
        if fate == "killed":
            doomed.stop(signal.SIGKILL)
        else:
            stack.enter_context(paused(doomed))
        assert client.finish(started)["status"] == calls.finish(client, run)["status"] == "lost"
        assert client.finish(waiting)["result"] == "'saved'"
        record = [(v["version"], v["status"]) for v in session.versions()]
    fleet.heal()
    assert doomed.worker_id() != name and not sandboxes & doomed.sandbox_pids()
    assert [(v["version"], v["status"]) for v in session.versions()] == record
    assert client.finish(client.get(f"/v1/executions/{started['id']}").json())["status"] == "lost"
    assert fleet.heard() == ["started", "waiting"]


class Load:
    """A patient client: it repeats a call under one idempotency key until a gateway answers."""

    def __init__(self, fleet):
        self.fleet, self.done, self.stopping = fleet, [], threading.Event()

    def persist(self, method, path, **options):
        def attempt():
            for gateway in self.fleet.gateways:
                with (
                    Client(gateway.url, gateway.client.token) as client,
                    contextlib.suppress(httpx.TransportError),
                ):
                    reply = client.request(method, path, timeout=4, **options)
                    if reply.status_code != 503:
                        return calls.accepted(reply)

        return eventually(attempt, 120)

    def send(self, route, readback, **fields):
        for _ in range(300):
            word = uuid.uuid4().hex
            # A run has no network, so it cannot reach the witness.
            code = self.fleet.telling(word) if "session_id" in fields else f"print('{word}')"
            body = {"code": code, "idempotency_key": word, "wait_s": 2}
            now = self.persist("POST", route, json=body | fields)
            while now["status"] in UNFINISHED:
                now = self.persist("GET", f"{readback}/{now['id']}", params={"wait_s": 2})
            self.done.append((word, now))
            if self.stopping.wait(0.1):
                return

    def goes_on(self):
        goal = len(self.done) + 6
        eventually(lambda: len(self.done) >= goal, 120)


def kill(members):
    return lambda fleet, load: getattr(fleet, members)[0].stop(signal.SIGKILL)


def pause(members):
    def fault(fleet, load):
        with paused(getattr(fleet, members)[0]):
            if members == "workers":
                eventually(lambda: len(fleet.roll()) == 1)
            load.goes_on()

    return fault


def restart_redis_from_an_old_save(fleet, load):
    with fleet.redis.client() as redis:
        redis.save()
    load.goes_on()
    fleet.redis.restart()
    (fleet.redis.directory / "dump.rdb").unlink()


FAULTS = [
    pytest.param(kill("gateways"), id="gateway killed"),
    thorough(pause("gateways"), id="gateway paused"),
    pytest.param(kill("workers"), id="worker killed"),
    thorough(pause("workers"), id="worker paused"),
    pytest.param(restart_redis_from_an_old_save, id="redis restarted"),
    thorough(lambda fleet, load: fleet.redis.restart(), id="redis emptied"),
    pytest.param(lambda fleet, load: fleet.postgres.restart(), id="postgres crashed"),
]


@pytest.mark.parametrize("fault", FAULTS)
def test_under_load_no_version_is_lost_and_nothing_runs_twice(fleet, fault):
    client, load = fleet.gateways[1].client, Load(fleet)
    sessions = [client.session(**ROOMY) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        senders = [
            pool.submit(load.send, "/v1/execute", "/v1/executions", session_id=session.id)
            for session in sessions
        ]
        senders.append(
            pool.submit(load.send, "/v1/runs", "/v1/runs", language="python", limits=calls.PATIENT)
        )
        try:
            load.goes_on()
            fault(fleet, load)
            load.goes_on()
        finally:
            load.stopping.set()
    for sender in senders:
        sender.result()

    heard = Counter(fleet.heard())
    assert max(heard.values()) == 1
    statuses = Counter(now["status"] for _, now in load.done)
    assert set(statuses) <= {"ok", "lost"} and statuses["lost"] <= len(senders), load.done
    for word, now in load.done:
        assert now["status"] == "lost" or word in (heard if "session_id" in now else now["stdout"])
    for session in sessions:
        told = [now for _, now in load.done if now.get("session_id") == session.id]
        stored = [(v["version"], v["execution_id"], v["status"]) for v in session.versions()]
        assert stored == [(now["version"], now["id"], now["status"]) for now in told]


def test_nothing_is_left_once_the_sessions_are_purged(fleet):
    client = fleet.gateways[0].client
    client.session().value(
        "open('big', 'wb').write(__import__('os').urandom(1 << 20))", checkpoint=True
    )
    blobs = S3Blobs(fleet.settings["blob_url"])
    assert fleet.query("SELECT * FROM blobs WHERE kind != 'runtime'")
    for (session_id,) in fleet.query("SELECT id FROM sessions"):
        assert client.delete(f"/v1/sessions/{session_id}?purge=true").status_code == 204
    for table in ("sessions", "orders", "versions", "checkpoints", "events"):
        assert not fleet.query(f"SELECT * FROM {table}"), table
    assert not fleet.query("SELECT * FROM blobs WHERE kind != 'runtime'")
    eventually(lambda: not any(worker.sandboxes() for worker in fleet.workers))
    assert {name for (name,) in fleet.query("SELECT name FROM blobs")} <= set(blobs.names())


def test_with_no_worker_the_record_is_still_served_and_execute_says_why_not(fleet):
    client = fleet.gateways[0].client
    session = client.session()
    session.value("open('kept', 'w').write('text')")
    for worker in fleet.workers:
        worker.process.terminate()
    assert [worker.process.wait(120) for worker in fleet.workers] == [0, 0]
    eventually(lambda: client.get("/healthz").status_code == 503)
    assert len(session.versions()) == 1
    assert client.get(f"{session.path}/files/kept").text == "text"
    assert client.get(f"{session.path}/notebook").status_code == 200
    assert client.get("/").status_code == 200
    for reply in (session.submit("1"), calls.post(client, "1"), client.post("/v1/sessions")):
        assert "no worker is alive" in refusal(reply, 503, "unavailable")["message"]
        assert int(reply.headers["Retry-After"]) > 0
