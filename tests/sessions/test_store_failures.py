"""While the store fails nothing is acknowledged, and once it works nothing is missing."""

import pytest

from tests.harness import eventually, refusal
from tests.sessions.faults import failing_writes


@pytest.fixture
def server(unhurried_server):
    return unhurried_server


def assert_everything_works(session):
    assert session.do("checkpoint")["warnings"] == []
    assert session.client.get(f"{session.path}/files/late.txt").text == "late"
    assert session.fork().value("x, open('late.txt').read()") == "(1, 'late')"
    for action, body in (("rollback", {"version": 1}), ("hibernate", {}), ("restart", {})):
        session.do(action, **body)
    session.client.delete(session.path, params={"purge": True}).raise_for_status()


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


def test_an_upload_or_a_delete_that_cannot_be_stored_leaves_no_trace(server, client, session):
    session.value("import os; open('old', 'w').write('old')")
    with failing_writes(server, "manifests"):
        refusal(client.put(f"{session.path}/files/old", content="new"), 503, "unavailable")
        refusal(client.delete(f"{session.path}/files/old"), 503, "unavailable")
    assert session.value("open('old').read(), os.listdir()") == "('old', ['old'])"
    assert client.get(f"{session.path}/files/old").text == "old"
