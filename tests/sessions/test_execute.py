import json
import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import printed, receive_until


def test_a_conversation_keeps_its_state_and_another_has_its_own(client):
    mine, other = uuid.uuid4().hex, uuid.uuid4().hex
    first = client.execute("x = 21", conversation_id=mine)
    second = client.execute("x * 2", conversation_id=mine, language="PY")
    assert (second["result"], second["session_id"]) == ("42", first["session_id"])
    assert (second["version"], second["iterations_left"]) == (2, 198)
    assert second["cpu_ms"] > 0 and second["peak_memory_mb"] > 10
    assert client.execute("x", conversation_id=other)["error"]["name"] == "NameError"
    assert client.execute("x")["error"]["name"] == "NameError"


@pytest.mark.parametrize("header", ["Openai-Conversation-Id", "X-OpenWebUI-Chat-Id"])
def test_a_header_can_name_the_conversation(client, header):
    client.headers[header] = uuid.uuid4().hex
    client.execute("x = 1")
    assert client.execute("x")["result"] == "1"


def test_simultaneous_first_calls_make_one_session(client):
    name, code = uuid.uuid4().hex, "n = globals().get('n', 0) + 1; n"
    with ThreadPoolExecutor(8) as threads:
        ran = list(threads.map(lambda _: client.execute(code, conversation_id=name), range(8)))
    assert len({execution["session_id"] for execution in ran}) == 1
    assert sorted((e["version"], e["result"]) for e in ran) == [(n, str(n)) for n in range(1, 9)]


def test_cells_run_in_the_order_of_their_arrival(client, session):
    session.submit("import time; time.sleep(0.5); seen = []")
    session.submit("1 / 0")
    for number in range(20):
        session.submit(f"seen.append({number})")
    assert session.value("seen == list(range(20))") == "True"


def test_a_long_cell_answers_202_while_other_sessions_run(client, session):
    running = session.start("print('so far', flush=True); import time; time.sleep(600)")
    reply = client.get(f"/v1/executions/{running['id']}", params={"wait_s": 0.1})
    assert (reply.status_code, reply.json()["status"]) == (202, "running")
    assert session.get()["state"] == "busy" and session.versions() == []
    assert client.session().value("1 + 1") == "2"
    assert session.do("interrupt")["state"] == "idle"
    ended = client.finish(running)
    assert (ended["status"], ended["stdout"], ended["kernel_state"]) == (
        "interrupted",
        "so far\n",
        "kept",
    )


def test_an_interrupt_sent_at_once_is_not_missed(client, session):
    for _ in range(3):
        execution = session.submit("import time; time.sleep(600)").json()
        session.do("interrupt")
        assert client.finish(execution)["status"] == "interrupted"
    session.do("interrupt")
    assert session.run("1")["status"] == "ok"


def test_a_repeated_idempotency_key_runs_nothing(client, session):
    session.run("n = 0")
    with ThreadPoolExecutor(4) as threads:
        ran = list(threads.map(lambda _: session.run("n += 1", idempotency_key="k"), range(4)))
    assert ran == [session.run("n += 100", idempotency_key="k")] * 4
    assert session.value("n") == "1"
    assert client.session().value("'its own'", idempotency_key="k") == "'its own'"


def test_a_repeat_that_names_no_session_makes_none(client):
    key = uuid.uuid4().hex
    assert client.execute("1", idempotency_key=key) == client.execute("1", idempotency_key=key)


def test_a_restart_clears_variables_and_keeps_files_and_history(client, session):
    session.run("x = 1; open('kept.txt', 'w').write('kept')")
    running = session.start("print('.', flush=True); import time; time.sleep(600)")
    queued = session.submit("x").json()
    assert session.do("restart")["state"] == "idle"
    assert client.finish(running)["status"] == "interrupted"
    assert (client.finish(queued)["error"]["name"], client.finish(queued)["version"]) == (
        "NotRun",
        None,
    )
    after = session.run("'x' in dir(), open('kept.txt').read()")
    assert (after["result"], after["kernel_state"], after["version"]) == (
        "(False, 'kept')",
        "lost",
        3,
    )


def test_a_sandbox_that_vanishes_is_our_fault_and_the_cell_is_not_run_again(server, client):
    before = server.sandboxes()
    session = client.session()
    running = session.start("print('once', flush=True); import time; time.sleep(600)")
    newest = max(server.sandboxes() - before, key=lambda path: path.stat().st_ctime)
    os.kill(min(map(int, (newest / "cgroup.procs").read_text().split())), signal.SIGKILL)
    lost = client.finish(running)
    assert (lost["status"], lost["stdout"], lost["kernel_state"]) == ("lost", "once\n", "lost")
    assert session.run("2 + 2")["stdout"] == ""


def test_any_text_or_value_comes_back_as_strict_json(client, session):
    code = r"""
print("a\ud800b\0c")
deep = []
for _ in range(300): deep = [deep]
display({"application/json": {"n": float("nan"), "big": 10**30, "deep": deep, 1: b"b"}}, raw=True)
raise ValueError("\udc80")
"""
    with session.stream() as socket:
        ran = session.run(code)
        events = receive_until(socket, "execution_done")
    assert (ran["stdout"], ran["error"]["message"]) == ("a\ufffdb\0c\n", "\ufffd")
    [shown] = [
        e["content"]["data"]["application/json"] for e in events if e["type"] == "display_data"
    ]
    assert (shown["n"], shown["big"]) == (None, 10**30)
    json.dumps([events, session.get("/notebook")], allow_nan=False, ensure_ascii=False).encode()


def test_huge_results_errors_and_displays_are_cut(session):
    for code in (
        "'x' * 30_000_000",
        "raise ValueError('é' * 5_000_000)",
        "[display('y' * 9999) for _ in range(99)]",
    ):
        ran = session.run(code)
        assert ran["truncated"] and ran["kernel_state"] == "kept"
        assert len(json.dumps(ran)) < 100_000


def test_a_gigabyte_of_output_leaves_the_servers_memory_flat(server, client):
    session = client.session(limits={"timeout_s": 220, "memory_mb": 128})
    session.run("for _ in range(20): print('x' * 2**20)")
    with open(f"/proc/{server.process.pid}/clear_refs", "w") as reset_peak:
        reset_peak.write("5")
    before_kb = int(server.status("VmRSS")[0])
    ran = session.run("for _ in range(1024): print('x' * 2**20)\nprint('the end')")
    assert (ran["status"], ran["truncated"]) == ("ok", True)
    assert ran["stdout"].endswith("the end\n") and "1,073," in ran["stdout"]
    assert int(server.status("VmHWM")[0]) - before_kb < 128 << 10
    with session.stream() as socket:
        receive_until(socket, "execution_done")
        streamed = printed(receive_until(socket, "execution_done"))
    assert streamed.endswith("the end\n") and len(streamed) < 5 << 20


def test_deleting_ends_a_busy_session_and_purging_erases_it(server, client):
    session = client.session()
    session.run(
        "import matplotlib.pyplot as plt; plt.plot([1]); open('f', 'w').write('f')", checkpoint=True
    )
    running = session.start("print('.', flush=True); import time; time.sleep(600)")
    assert client.delete(session.path).status_code == client.delete(session.path).status_code == 204
    assert (session.get()["state"], session.get()["end_reason"]) == ("ended", "deleted")
    assert [version["status"] for version in session.versions()] == ["ok", "interrupted"]
    assert session.submit("1").status_code == 410

    blobs = server.blobs()
    assert client.delete(session.path, params={"purge": True}).status_code == 204
    assert client.get(session.path).status_code == 404
    assert client.get(f"/v1/executions/{running['id']}").status_code == 404
    assert len(blobs - server.blobs()) >= 3


def test_sessions_are_listed_newest_first_in_pages(server):
    client = server.new_key()
    made = [client.session().id for _ in range(3)]
    first = client.get("/v1/sessions", params={"limit": 2}).json()
    second = client.get("/v1/sessions", params={"limit": 2, "after": first["next"]}).json()
    assert [s["id"] for s in first["sessions"] + second["sessions"]] == made[::-1]
    assert second["next"] is None
    client.purge_made()
