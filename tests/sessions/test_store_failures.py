"""While the store fails nothing is acknowledged, and once it works nothing is missing."""

import re
import shutil

import pytest

from kernelgate import resources
from tests.harness import Server, Session, eventually, receive_until, refusal
from tests.sessions.faults import database, failing_writes, is_locked, write_lock

WRITES_LATER = """
import os, threading, time
x = 1
def write():
    time.sleep(0.5); open("late.txt", "w").write("late"); print("written", flush=True)
threading.Thread(target=write).start()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    own = Server(tmp_path_factory.mktemp("failing"), checkpoints__after_idle_s=3600)
    yield own.start()
    assert own.stop() == 0
    assert "Traceback" not in own.log, own.log


def assert_everything_works(session):
    assert session.do("checkpoint")["warnings"] == []
    assert session.client.get(f"{session.path}/files/late.txt").text == "late"
    assert session.fork().value("x, open('late.txt').read()") == "(1, 'late')"
    for action, body in (("rollback", {"version": 1}), ("hibernate", {}), ("restart", {})):
        session.do(action, **body)
    session.client.delete(session.path, params={"purge": True}).raise_for_status()


def wrote_in_the_background(client):
    session = client.session()
    session.value(WRITES_LATER)
    with session.stream() as socket:
        receive_until(socket, "stream")
    return session


@pytest.mark.thorough
def test_all_works_again_after_a_lock_that_outlasted_a_hibernation(server, client):
    session = wrote_in_the_background(client)
    with write_lock(server):
        reply = session.post("hibernate")
    assert "could not store" in refusal(reply, 409, "conflict")["message"]
    assert_everything_works(session)


def test_a_cell_whose_end_cannot_be_stored_finishes_once_it_can(server, client, session):
    code = "print('.', flush=True); import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)\nx = 1; open('late.txt', 'w').write('late'); 42"
    cell = session.start(code)
    with failing_writes(server, "versions"):
        client.put(f"{session.path}/files/go").raise_for_status()
        eventually(lambda: "failing" in server.log)
        assert client.get(f"/v1/executions/{cell['id']}").json()["status"] == "running"
        behind = session.submit("x = 2").json()
        assert session.get()["state"] == "busy"
        refusal(session.post("checkpoint"), 503, "unavailable")
    done = client.finish(cell)
    assert (done["status"], done["result"], done["version"]) == ("ok", "42", 1)
    assert client.finish(behind)["error"]["name"] == "NotRun"
    assert_everything_works(session)


def test_a_cell_whose_outcome_the_server_fails_to_store_says_so_and_keeps_its_files(own_server):
    server = own_server()
    session = server.client.session()
    first = session.run("runs = 0")
    # Storing an error reads the outcome before it, which then raises an unexpected exception.
    with database(server) as db:
        db.execute("UPDATE executions SET outcome = 'damaged' WHERE id = ?", [first["id"]])
    code = "runs += 1; open('made', 'w').write('text'); 1 / 0"
    lost = session.run(code, idempotency_key="once")
    assert lost["status"] == "lost" and "failed to store the outcome" in lost["feedback"]
    assert session.run(code, idempotency_key="once") == lost
    assert server.client.get(f"{session.path}/files/made").text == "text"
    assert session.value("runs") == "1"


def test_an_upload_or_a_delete_that_cannot_be_stored_leaves_no_trace(server, client, session):
    session.value("import os; open('old', 'w').write('old')")
    with failing_writes(server, "manifests"):
        refusal(client.put(f"{session.path}/files/old", content="new"), 503, "unavailable")
        refusal(client.delete(f"{session.path}/files/old"), 503, "unavailable")
    assert session.value("open('old').read(), os.listdir()") == "('old', ['old'])"
    assert client.get(f"{session.path}/files/old").text == "old"


@pytest.mark.thorough
def test_a_restart_while_a_cells_start_commits_keeps_it_from_the_kernel(server, client, session):
    """The trigger holds the transaction open for a few seconds."""
    slow = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5e6) SELECT max(i) FROM n"
    with database(server) as db:
        db.execute(f"CREATE TRIGGER slow BEFORE INSERT ON versions BEGIN SELECT ({slow}); END")
        cell = session.submit("open('ran', 'w')").json()
        eventually(lambda: is_locked(server))
        session.do("restart")
        db.execute("DROP TRIGGER slow")
    cell = client.finish(cell)
    assert (cell["status"], cell["error"]["name"], cell["version"]) == ("interrupted", "NotRun", 1)
    assert session.value("import os; os.listdir()") == "[]"
    session.do("rollback", version=1, replay=True)
    assert session.value("import os; os.listdir()") == "[]"


@pytest.mark.thorough
def test_the_sessions_of_a_removed_language_can_be_read_ended_and_purged(own_server, tmp_path):
    shutil.copytree(resources.folder("kernelspecs") / "python", tmp_path / "snake")
    traits = tmp_path / "snake/language.toml"
    traits.write_text(re.sub(r"(?m)^(aliases|kernel_name) .*", "", traits.read_text()))
    server = own_server(kernelspecs=tmp_path)
    session = server.client.session(language="snake")
    session.value("x = 1")
    server.stop()
    shutil.rmtree(tmp_path / "snake")
    session = Session(server.start().client, session.id)
    assert "snake" in refusal(session.submit("x", wait_s=30), 422, "invalid_field")["message"]
    assert [cell["source"] for cell in session.get("/notebook")["cells"]] == ["x = 1"]
    session.client.delete(session.path).raise_for_status()
    assert session.get()["state"] == "ended"
    session.client.delete(session.path, params={"purge": True}).raise_for_status()
    assert session.client.get(session.path).status_code == 404
