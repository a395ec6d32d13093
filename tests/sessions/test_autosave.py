"""A rollback or a restart drops nothing that a user made without a way back."""

import pytest

from tests.gateway.jupyter.wire import Channels
from tests.harness import eventually
from tests.sessions.test_commands import files, send, start


def write_unnoticed(session, path):
    """A thread writes the file after its cell, so nothing tells the server of it."""
    wait = "while not os.path.exists('go'): time.sleep(0.01)"
    work = (
        f"def work():\n    {wait}\n    open({path!r}, 'w').write('mine'); globals()['written'] = 1"
    )
    session.value(f"import os, threading, time\n{work}\nthreading.Thread(target=work).start()")
    session.get("/versions")
    session.client.put(f"{session.path}/files/go", content=b"").raise_for_status()
    with Channels(session.client, session.id) as channels:
        asked = {"code": "writte", "cursor_pos": 6}
        eventually(lambda: channels.ask("complete_request", asked).reply["matches"])


@pytest.mark.parametrize("undo", ["every_cell", "off"])
def test_a_restart_stores_the_files_first(client, undo):
    session = client.session(undo=undo)
    write_unnoticed(session, "job.txt")
    session.do("restart")
    assert session.value("open('job.txt').read()") == "'mine'"


@pytest.mark.parametrize("asleep", [False, True])
def test_going_back_can_be_undone(client, asleep):
    session = client.session(undo="every_cell")
    session.value("y = 1")
    start(session, "echo mine > app.py; echo here > /tmp/note; echo up; sleep 600", background=True)
    with Channels(client, session.id) as channels:
        channels.run("y = 2", silent=True)
    if asleep:
        session.do("hibernate")
    assert session.do("rollback", version=1, before=True)["autosaved"] == 2
    assert files(session) == []
    saved = session.versions()[1]
    assert (saved["kind"], saved["parent"], saved["restorable"]) == ("autosave", 1, True)

    back = session.do("rollback", version=2)
    assert (back["warnings"], back["autosaved"]) == ([], None)
    probe = "y, open('app.py').read(), open('/tmp/note').read()"
    assert session.value(probe) == "(2, 'mine\\n', 'here\\n')"
    assert len(session.get("/commands")["commands"]) == 1
    assert [cell["source"] for cell in session.get("/notebook")["cells"]] == ["y = 1", probe]
    session.do("rollback", version=1)
    assert session.value("y") == "1"


def test_a_restart_and_a_try_from_an_earlier_version_autosave_too(client):
    session = client.session(undo="every_cell")
    session.value("y = 1")
    send(session, "echo 1 > /tmp/first", background=True, wait_s=30)
    assert session.do("restart")["autosaved"] == 2
    send(session, "echo 2 > second", background=True, wait_s=30)
    tried = client.finish(session.post("try", candidates=["y"], version=1).json())
    assert (tried["version"], files(session)) == (5, [])
    session.do("rollback", version=4)
    assert files(session) == ["second"]
    session.do("rollback", version=2)
    assert session.value("y, open('/tmp/first').read()") == "(1, '1\\n')"


def test_without_checkpoints_the_files_are_still_kept(client):
    session = client.session(undo="off")
    send(session, "echo mine > app.py", background=True, wait_s=30)
    assert session.do("rollback", version=0)["autosaved"] == 1
    assert files(session) == []
    session.do("rollback", version=1)
    assert files(session) == ["app.py"]


def test_a_state_that_a_version_holds_is_not_saved_again(client):
    session = client.session(undo="every_cell")
    send(session, "echo mine > app.py", background=True, wait_s=30)
    session.value("y = 1")
    client.put(f"{session.path}/files/upload.txt", content=b"kept").raise_for_status()
    session.do("hibernate")
    for version in (0, 1, 1):
        assert session.do("rollback", version=version)["autosaved"] is None
    assert len(session.versions()) == 1
