"""Runs across restarts, under an operator's settings, and from the warm pool."""

import contextlib
import os
import signal
import time

from tests.harness import eventually, receive_until
from tests.runs.calls import WAITING, accepted, begin, finish, output, post, run
from tests.sessions.faults import failing_writes


def test_a_run_in_flight_at_a_kill_is_lost_and_never_runs_again(own_server):
    server = own_server(runs__concurrency=1)
    done = run(server.client, "print('kept')")
    running = begin(server.client, idempotency_key="once")
    queued = accepted(post(server.client, WAITING, wait_s=0))
    client = server.restart(signal.SIGKILL).client
    assert client.get(f"/v1/runs/{done['id']}").json() == done
    assert [finish(client, each)["status"] for each in (running, queued)] == ["lost", "lost"]
    again = accepted(post(client, WAITING, idempotency_key="once"))
    assert (again["id"], again["status"]) == (running["id"], "lost")
    with client.socket(f"/v1/runs/{running['id']}/stream?after=2") as socket:
        assert receive_until(socket, "execution_done")[0]["content"] == again
    assert server.sandboxes() == set()


def test_a_run_ends_only_once_its_end_is_stored(own_server):
    server = own_server(drain_s=0)
    client = server.client
    # Of a run's writes, only the last is audited as `ok`.
    with failing_writes(server, "audit", when="NEW.outcome = 'ok'"):
        waiting = accepted(post(client, "print('done')", wait_s=0))
        eventually(lambda: "failing" in server.log, 90)
        assert client.get(f"/v1/runs/{waiting['id']}").json()["status"] == "running"
    done = finish(client, waiting)
    assert (done["status"], done["stdout"]) == ("ok", "done\n")
    assert client.get(f"/v1/runs/{done['id']}").json() == done

    with failing_writes(server, "audit", when="NEW.outcome = 'ok'"):
        failures = server.log.count("failing")
        post(client, "print('never stored')", wait_s=0)
        eventually(lambda: server.log.count("failing") > failures, 90)
        assert server.stop() == 0
    assert "Traceback" not in server.log, server.log


def test_a_shutdown_lets_a_run_finish_and_then_stops_the_rest(own_server):
    server = own_server(runs__concurrency=1, runs__unfinished_per_key=2, drain_s=100)
    short = begin(server.client, "import time; print('began'); time.sleep(2); print('ended')")
    client = server.restart(drain_s=0).client
    assert finish(client, short)["stdout"] == "began\nended\n"

    running = begin(client)
    queued = accepted(post(client, "print('ran')", wait_s=0, idempotency_key="again"))
    assert queued["status"] == "queued"
    refused = post(client, "print(1)")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert accepted(post(client, "print('ran')", wait_s=0, idempotency_key="again")) == queued

    assert server.stop() == 0
    client = server.start().client
    stopped = finish(client, running)
    assert (stopped["status"], stopped["stdout"]) == ("interrupted", "began\n")
    assert "not started" in finish(client, queued)["message"]
    assert output(client, "print('ran')", idempotency_key="again") == "ran\n"
    assert "Traceback" not in server.log


def test_the_operator_sets_limits_retention_and_languages(own_server, tmp_path_factory):
    kernelspecs = tmp_path_factory.mktemp("kernelspecs")
    recipes = {
        "shell": '[program]\ncommand = ["sh", "{source}"]',
        "absent": '[program]\ncommand = ["no-such-runtime"]',
        "slow": '[compiler]\ncommands = [["sleep", "100"]]\n[program]\ncommand = ["true"]',
    }
    for name, recipe in recipes.items():
        (kernelspecs / name).mkdir()
        (kernelspecs / name / "language.toml").write_text(f'extension = ".{name}"')
        (kernelspecs / name / "run.toml").write_text(f'source = "main"\n{recipe}')
    kernelspecs.chmod(0o755)
    server = own_server(
        kernelspecs=kernelspecs,
        runs__retention_s=3,
        runs__compile__timeout_s=0.5,
        runs__limits__ceiling__memory_mb=300,
    )
    client = server.client
    done = accepted(post(client, "echo $((6 * 7))", "shell", wait_s=40))
    assert done["stdout"] == "42\n"
    assert post(client, "", limits={"memory_mb": 301}).status_code == 422

    slow = accepted(post(client, "", "slow", wait_s=40))
    assert slow["status"] == "compile_error" and "time limit of 0.5 s" in slow["compile_output"]
    assert post(client, "", "absent", wait_s=40).status_code == 503
    assert "cannot start no-such-runtime" in server.log
    eventually(lambda: client.get(f"/v1/runs/{done['id']}").status_code == 404)


def test_a_sandbox_that_dies_under_a_run_is_our_failure(server, client):
    before = server.sandboxes()
    running = begin(client)
    for sandbox in server.sandboxes() - before:
        with contextlib.suppress(OSError):
            for pid in (sandbox / "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
    done = finish(client, running)
    assert (done["status"], done["exit_code"], done["stdout"]) == ("lost", None, "began\n")


def test_the_pool_serves_fresh_sandboxes_refills_and_gives_way(own_server):
    bounds = {"pool__languages": ["cpp"], "pool__min": 1, "pool__max": 1}
    server = own_server(max_sandboxes=2, drain_s=0, **bounds)
    client = server.client

    def warm():
        eventually(lambda: client.get("/healthz").json()["warm"].get("runs") == 1, 90)
        return eventually(lambda: len(now := server.sandboxes()) == 1 and now)

    code = """
import os, random, time
print(time.time(), random.random(), hash("a"), os.urandom(8).hex(), os.path.exists("/tmp/a"))
open("/tmp/a", "w")
"""
    seen = []
    for _ in range(2):
        waiting, began = warm(), time.time()
        now, *drawn, existed = output(client, code).split()
        assert began - 1 < float(now) < time.time() + 1 and existed == "False"
        seen += drawn
        eventually(lambda: not waiting & server.sandboxes())  # noqa: B023
    assert len(set(seen)) == 6

    warm()
    beyond = run(client, "held = b'x' * (160 << 20)", limits={"memory_mb": 32})
    assert beyond["status"] == "out_of_memory"

    # These need another kind of sandbox, and there is room for both only without the warm one.
    waiting = warm()
    for _ in range(2):
        begin(client, limits={"disk_mb": 8})
    assert not waiting & server.sandboxes()
    assert "boot" not in server.log
