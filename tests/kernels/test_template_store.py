import json
import sqlite3

import pytest

from tests.harness import eventually

WARMED = "import sys; 'pandas' in sys.modules"


def python_template(server):
    """The one that the first session has just taken up."""
    return max(server.data.glob("templates/*"), key=lambda folder: folder.stat().st_mtime)


def test_a_template_serves_the_first_session_after_a_crash(own_server):
    server = own_server(pool__templates=True)
    assert server.client.session(undo="off").value(WARMED) == "True"
    record, blobs = (python_template(server) / "template.json").read_text(), server.blobs()
    server.restart(9)
    assert server.client.session(undo="off").value(WARMED) == "True"
    assert (python_template(server) / "template.json").read_text() == record
    assert server.blobs() == blobs


def damage(folder):
    """By replacing the file, which other servers of the tests have links to."""
    largest = max(folder.glob("checkpoint/*"), key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.unlink()
    largest.write_bytes(data)


def change_record(**fields):
    def change(folder):
        record = json.loads((folder / "template.json").read_text())
        record["runtime"] |= fields.pop("runtime", {})
        (folder / "template.json").write_text(json.dumps(record | fields))

    return change


@pytest.mark.parametrize(
    "spoil",
    [
        damage,
        pytest.param(change_record(made_at=0), id="old"),
        pytest.param(change_record(runtime={"image": "x"}), id="other"),
    ],
)
def test_a_spoilt_template_is_built_again_and_no_session_waits_for_that(own_server, spoil):
    server = own_server(pool__templates=True)
    server.client.session(undo="off")
    server.stop()
    spoil(python_template(server))
    assert server.start().client.session().value(WARMED) == "False"
    server.await_templates()
    assert server.client.session().value(WARMED) == "True"


def test_health_fails_for_as_long_as_the_database_does_not_commit(own_server):
    server = own_server()
    assert server.client.get("/healthz").status_code == 200
    db = sqlite3.connect(server.data / "kernelgate.db")
    db.execute("BEGIN IMMEDIATE")
    eventually(lambda: server.client.get("/healthz").status_code == 503)
    assert "the database does not commit" in server.client.get("/healthz").text
    db.close()
    eventually(lambda: server.client.get("/healthz").status_code == 200)
