from tests.harness import eventually


def restorable(session):
    return [version["version"] for version in session.versions() if version["restorable"]]


def test_at_a_persons_pace_every_version_becomes_restorable(session):
    for version in (1, 2, 3):
        session.run(f"x = {version}")
        eventually(lambda: len(restorable(session)) == version)  # noqa: B023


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


def test_a_fork_is_independent_and_outlives_its_source(client, session):
    session.run("import random; items = [1]; open('f.txt', 'w').write('source')", checkpoint=True)
    session.run("items.append(2)")
    fork = session.fork(version=1)
    assert (fork.get()["version"], fork.get()["forked_from"]) == (1, session.id)
    assert fork.value("random.random()") == session.value("random.random()")
    assert fork.value("items.append(9); open('f.txt', 'w').write('fork'); items") == "[1, 9]"
    assert session.value("items, open('f.txt').read()") == "([1, 2], 'source')"
    assert [each.get()["budget"]["iterations_left"] for each in (session, fork)] == [196, 198]

    fork.do("hibernate")
    client.delete(session.path, params={"purge": True})
    assert fork.value("items") == "[1, 9]"
    fork.do("rollback", version=1)
    assert fork.value("items, open('f.txt').read()") == "([1], 'source')"
    [artifact] = fork.get("/versions/1")["execution"]["artifacts"]
    assert client.get(artifact["url"]).text == "source"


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
