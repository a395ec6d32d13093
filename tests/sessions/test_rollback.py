import uuid

import pytest

from tests.harness import eventually


def restorable(session):
    return [version["version"] for version in session.versions() if version["restorable"]]


@pytest.mark.thorough
def test_at_a_persons_pace_every_version_becomes_restorable(session):
    for version in (1, 2, 3):
        session.run(f"x = {version}")
        eventually(lambda: len(restorable(session)) == version)  # noqa: B023


@pytest.mark.thorough
def test_back_to_back_cells_skip_checkpoints_until_enough_work_is_unprotected(own_server):
    session = own_server(checkpoints__after_work_s=8).client.session()
    session.submit("import time; time.sleep(2)")
    for code in ("1", "2", "time.sleep(8)", "4"):
        session.submit(code)
    session.run("5")
    assert eventually(lambda: 6 in (found := restorable(session)) and found) == [4, 6]


def test_rollback_returns_variables_imports_open_files_and_directory(session):
    setup = """
import os, random, decimal
os.mkdir('sub'); os.chdir('sub')
log = open('log.txt', 'w+'); log.write('one '); log.flush()
numbers = (n for n in range(9)); next(numbers)
print('a side effect')
"""
    session.run(setup, checkpoint=True)
    probe = "log.write('two'); log.flush(); next(numbers), random.random(), os.getcwd(), open('log.txt').read()"
    first_time = session.value(probe)
    session.run(
        "import wave; del decimal; log.close(); os.remove('log.txt'); os.chdir('..'); open('new', 'w')"
    )
    assert session.do("rollback", version=1)["version"] == 1
    assert [f["path"] for f in session.get("/files")["files"]] == ["sub/log.txt"]
    again = session.run(probe)
    assert (again["result"], again["stdout"], again["kernel_state"]) == (first_time, "", "kept")
    assert session.value("import sys; 'wave' in sys.modules, 'decimal' in dir()") == "(False, True)"


@pytest.mark.thorough
def test_history_is_a_tree_and_going_back_refunds_nothing(unhurried):
    session = unhurried.session()
    session.run("x = 1", checkpoint=True)
    session.run("x = 2")
    session.do("rollback", version=1)
    assert session.run("x += 10")["iterations_left"] == 47
    assert [(v["version"], v["parent"]) for v in session.versions()] == [(1, None), (2, 1), (3, 1)]
    assert [cell["source"] for cell in session.get("/notebook")["cells"]] == ["x = 1", "x += 10"]
    session.do("rollback", version=2)
    assert session.value("x") == "2"
    session.do("rollback", version=0)
    assert session.value("'x' in dir()") == "False"
    assert session.post("rollback", version=99).status_code == 404


@pytest.mark.thorough
def test_a_version_with_no_checkpoint_is_reached_only_by_replay(unhurried):
    session = unhurried.session()
    session.run("seen = [1]", checkpoint=True)
    unhurried.put(f"{session.path}/files/in.txt", content="2")
    session.run(
        "seen.append(int(open('in.txt').read())); log = open('log', 'w'); log.write('a'); log.flush()"
    )
    session.run("seen.append(3); 1 / 0")
    session.run("seen.append(4)")
    for action in ("rollback", "fork"):
        reply = session.post(action, version=3)
        assert (reply.status_code, reply.json()["error"]["nearest_version"]) == (409, 1)
    assert session.fork(version=2, replay=True).value("seen") == "[1, 2]"
    session.do("rollback", version=3, replay=True)
    assert len(session.versions()) == 4 and 3 in restorable(session)
    assert (
        session.value("log.write('b'); log.flush(); seen, open('log').read()")
        == "([1, 2, 3], 'ab')"
    )


@pytest.mark.thorough
def test_a_replay_that_turns_out_otherwise_changes_nothing(unhurried):
    session = unhurried.session()
    session.run("import random")
    drawn = session.value("first = random.random(); first")
    session.run(f"assert first == {drawn}")
    session.run("later = 1")
    reply = session.post("rollback", version=3, replay=True)
    assert reply.status_code == 409 and "version 3" in reply.json()["error"]["message"]
    assert session.value("first, later") == f"({drawn}, 1)"


@pytest.mark.thorough
def test_a_fork_is_independent_and_outlives_its_source(client, session):
    session.run("import random; items = [1]; open('f.txt', 'w').write('source')", checkpoint=True)
    session.run("items.append(2)")
    fork = session.fork(version=1)
    assert (fork.get()["version"], fork.get()["forked_from"]) == (1, session.id)
    assert fork.value("random.random()") == session.value("random.random()")
    assert fork.value("items.append(9); open('f.txt', 'w').write('fork'); items") == "[1, 9]"
    assert session.value("items, open('f.txt').read()") == "([1, 2], 'source')"
    assert [each.get()["budget"]["iterations_left"] for each in (session, fork)] == [46, 48]

    fork.do("hibernate")
    client.delete(session.path, params={"purge": True})
    assert fork.value("items") == "[1, 9]"
    fork.do("rollback", version=1)
    assert fork.value("items, open('f.txt').read()") == "([1], 'source')"
    [artifact] = fork.get("/versions/1")["execution"]["artifacts"]
    assert client.get(artifact["url"]).text == "source"


def test_a_busy_session_can_be_forked_from_an_earlier_version(session):
    session.run("x = 1", checkpoint=True)
    session.start("x = 2; print('.', flush=True); import time; time.sleep(600)")
    assert session.fork(version=1).value("x") == "1"


def test_an_ended_session_goes_on_as_a_fork_that_is_given_a_budget(client):
    name = uuid.uuid4().hex
    session = client.session(conversation_id=name, budget={"iterations": 1})
    session.run("x = 21")
    assert session.post("fork", version=1).status_code == 410
    fork = session.fork(budget={"iterations": 5})
    ran = client.execute("x * 2", conversation_id=name)
    assert (ran["result"], ran["session_id"], ran["iterations_left"]) == ("42", fork.id, 4)
    assert session.get()["state"] == "ended"


def test_after_a_crash_the_reply_names_what_is_and_is_not_in_the_state(unhurried):
    session = unhurried.session()
    session.run("a = 1", checkpoint=True)
    session.run("b = 2; open('made.txt', 'w').write('kept')")
    crashed = session.run("import ctypes; ctypes.string_at(0)")
    assert (crashed["status"], crashed["kernel_state"]) == ("crashed", "restored")
    change = crashed["state_change"]
    assert (change["restored_from"], change["missing_versions"]) == (1, [2, 3])
    after = session.run("a, 'b' in dir(), open('made.txt').read()")
    assert (after["result"], after["state_change"]) == ("(1, False, 'kept')", change)


@pytest.mark.thorough
def test_a_death_between_cells_is_reported_by_the_next(unhurried):
    session = unhurried.session()
    code = "import os, threading, time\ndef watch():\n  while not os.path.exists('go'): time.sleep(0.05)\n  os._exit(1)"
    session.run(f"a = 1\n{code}", checkpoint=True)
    session.run("threading.Thread(target=watch).start()")
    unhurried.put(f"{session.path}/files/go", content="")
    eventually(lambda: session.get()["state"] == "hibernated")
    after = session.run("a")
    assert (after["result"], after["kernel_state"]) == ("1", "restored")


def test_a_checkpoint_that_dies_on_each_restore_gives_way_to_the_one_before(unhurried):
    session = unhurried.session()
    session.value("import os, threading, time; y = 9", checkpoint=True)
    watch = "def watch():\n  while not os.path.exists('go'): time.sleep(0.01)\n  os._exit(0)"
    session.value(f"{watch}\nthreading.Thread(target=watch).start()", checkpoint=True)
    session.do("hibernate")
    unhurried.put(f"{session.path}/files/go", content="")
    first = session.run("time.sleep(1); y")
    assert "unusable" in first["state_change"]["cause"]
    assert first["state_change"]["restored_from"] == 1
    assert [session.value("y") for _ in range(2)] == ["9", "9"]


def test_cells_that_crash_in_a_row_cost_no_checkpoint(unhurried):
    session = unhurried.session()
    session.value("import os; y = 9", checkpoint=True)
    for _ in range(3):
        assert session.run("os._exit(1)")["state_change"]["restored_from"] == 1
    assert (session.value("y"), restorable(session)) == ("9", [1])


@pytest.mark.thorough
def test_sessions_that_pause_together_all_become_restorable(client):
    sessions = [client.session() for _ in range(6)]
    for session in sessions:
        session.submit("import time; time.sleep(1 - time.time() % 1)")
    eventually(lambda: all(restorable(session) == [1] for session in sessions), 90)
