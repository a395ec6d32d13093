"""`undo` modes, atomic cells, restarts and replays."""

import uuid

import pytest

from tests.harness import Session, refusal

DRAW = {
    "python": "import random; drawn = [*globals().get('drawn', []), random.random()]; print(drawn)",
    "javascript": "globalThis.drawn = [...(globalThis.drawn ?? []), Math.random()]; console.log(drawn.join())",
    "go": "drawn = append(drawn, time.Now().UnixNano()); fmt.Println(drawn)",
}
SHOW = {
    "python": "print(drawn)",
    "javascript": "console.log(drawn.join())",
    "go": "fmt.Println(drawn)",
}
SET_UP = "import os, time; x = [1]; gone = 1; open('a', 'w').write('old'); open('b', 'w').close()"
DAMAGE = (
    "x.append(2); del gone; open('a', 'w').write('new'); os.remove('b'); open('c', 'w').close()\n"
)
PROBE = "x, gone, open('a').read(), sorted(os.listdir())"


def files(session):
    return [file["path"] for file in session.get("/files")["files"]]


@pytest.mark.parametrize("language", DRAW)
def test_every_version_comes_back_exactly_however_fast_the_cells_came(client, language):
    session = client.session(language=language, undo="every_cell")
    if language == "go":
        session.value('import ("fmt"; "time"); var drawn []int64')
    ran = [
        client.finish(sent) for sent in [session.submit(DRAW[language]).json() for _ in range(4)]
    ]
    for first in (ran[2], ran[0], ran[3]):
        reply = session.do("rollback", version=first["version"])
        assert (reply["replayed"], reply["warnings"]) == ([], [])
        assert session.run(SHOW[language])["stdout"] == first["stdout"]
    assert {(v["restorable"], v["no_checkpoint"]) for v in session.versions()} == {(True, None)}


def test_the_mode_has_a_default_can_be_changed_and_passes_to_forks(client):
    session = client.session()
    assert session.get()["undo"] == "when_idle"
    assert client.patch(session.path, json={"undo": "off"}).json()["undo"] == "off"
    session.value("1")
    session.do("rollback", version=0)
    client.patch(session.path, json={"undo": "every_cell"})
    session.value("2")
    assert [v["restorable"] for v in session.versions()] == [False, True]
    assert session.fork().get()["undo"] == "every_cell"
    refusal(client.patch(session.path, json={"undo": "always"}), 422, "invalid_field")


@pytest.mark.parametrize(("ending", "status"), [("1 / 0", "error"), ("os._exit(1)", "crashed")])
def test_an_atomic_cell_that_fails_changes_nothing(client, ending, status):
    session = client.session(undo="every_cell")
    session.value(SET_UP)
    ran = session.run(DAMAGE + ending, atomic=True)
    assert (ran["status"], ran["undone"], ran["version"]) == (status, True, 2)
    assert (session.get()["version"], files(session)) == (1, ["a", "b"])
    after = session.run(PROBE)
    assert (after["result"], after["kernel_state"]) == ("([1], 1, 'old', ['a', 'b'])", "kept")
    assert [(v["version"], v["parent"]) for v in session.versions()] == [(1, None), (2, 1), (3, 1)]
    if status == "error":
        session.do("rollback", version=2)
        assert session.value("x, sorted(os.listdir())") == "([1, 2], ['a', 'c'])"


def test_an_atomic_cell_keeps_its_work_if_it_ends_ok_and_any_upload_if_not(client, session):
    assert session.run("x = 1; 1 / 0", atomic=True)["undone"]
    assert not session.run("assert 'x' not in dir(); " + SET_UP, atomic=True)["undone"]
    cell = session.start(DAMAGE + "print('.', flush=True); time.sleep(99)", atomic=True)
    client.put(f"{session.path}/files/upload", content="1").raise_for_status()
    session.do("interrupt")
    assert client.finish(cell)["undone"]
    assert session.value(PROBE) == "([1], 1, 'old', ['a', 'b', 'upload'])"


def test_every_cell_can_be_undone_with_no_option_set(client):
    for session in (client.session(undo=None), Session(client, client.execute("0")["session_id"])):
        versions = [session.run(f"x = {number}")["version"] for number in range(3)]
        session.do("rollback", version=versions[1])
        assert session.value("x") == "1"
    kernel = client.post("/api/kernels", json={}).json()["id"]
    headers = {"X-API-Key": client.token}
    sandbox = client.post("/e2b/sandboxes", json={"templateID": "base"}, headers=headers).json()
    for session_id in (kernel, sandbox["sandboxID"]):
        assert Session(client, session_id).get()["undo"] == "when_idle"


def test_a_failed_cell_names_what_it_deleted_and_the_way_back(client):
    session = client.session(undo="every_cell")
    session.value(SET_UP)
    in_place = session.run("x.append(0); 1 / 0")
    assert "may have made changes" in in_place["feedback"] and "kept" not in in_place["feedback"]
    session.do("rollback", version=in_place["undo_version"])
    ran = session.run(DAMAGE + "1 / 0")
    assert (ran["deleted_variables"], ran["deleted_files"]) == (["gone"], ["b"])
    assert "ollback to version 1 undoes this" in ran["feedback"]
    session.do("rollback", version=ran["undo_version"])
    assert session.value(PROBE) == "([1], 1, 'old', ['a', 'b'])"


def test_a_replay_says_that_code_ran_again_and_which_cells_differed(client):
    session = client.session(undo="off")
    for code in (
        "import os, warnings; warnings.warn('w'); print(1)",
        "print(os.urandom(8))",
        "open('f', 'wb').write(os.urandom(8))",
        "4",
        "5",
    ):
        session.value(code)
    for reply in (
        session.do("fork", version=4, replay=True),
        session.do("rollback", version=4, replay=True),
    ):
        assert (reply["replayed"], reply["differed"]) == ([1, 2, 3, 4], [2, 3])
        assert "may differ" in reply["warnings"][0] and "versions 2, 3" in reply["warnings"][1]
        client.made.append(reply["id"])
    again = session.do("rollback", version=4)
    assert again["replayed"] == [] and "may differ" in again["warnings"][0]


def test_forks_start_alike_and_are_independent(client):
    session = client.session(undo="off")
    for code in ("import os", "x = [os.urandom(8)]", "y = 1"):
        session.value(code)
    made = session.do("forks", count=3, version=2, replay=True)["sessions"]
    forks = [Session(client, fork["id"]) for fork in made]
    assert {(fork["forked_from"], fork["state"]) for fork in made} == {(session.id, "idle")}
    assert len({fork.value("x.append(1); x") for fork in forks}) == 1
    assert session.value("len(x)") == "1"
    refusal(session.post("forks", count=17), 422, "invalid_field")


def test_forks_that_do_not_all_fit_leave_none(server):
    client = server.new_key(sessions=2)
    session = client.session()
    refusal(session.post("forks", count=2), 429, "over_quota")
    assert len(client.get("/v1/sessions").json()["sessions"]) == 1
    client.purge_made()


def test_a_fork_takes_a_stopped_sessions_place_only_if_asked_to(client):
    name = uuid.uuid4().hex
    session = client.session(conversation_id=name)
    session.value("x = 1")
    client.delete(session.path)
    aside = session.fork(budget={}, continue_conversation=False)
    assert (aside.value("x"), aside.get()["conversation_id"]) == ("1", None)
    refusal(
        client.post("/v1/execute", json={"code": "x", "conversation_id": name}),
        410,
        "session_ended",
    )
    successor = session.fork(budget={}, continue_conversation=True)
    assert client.execute("x", conversation_id=name)["session_id"] == successor.id


def test_a_fork_that_fails_does_not_renew_its_conversation(client):
    name = uuid.uuid4().hex
    session = client.session(conversation_id=name, undo="off", budget={"iterations": 4})
    drawn = session.value("import random; x = random.random(); x")
    for code in (f"assert x == {drawn}", "3", "4"):
        session.value(code)
    refusal(session.post("fork", version=2, replay=True, budget={}), 409, "not_restorable")
    refusal(
        client.post("/v1/execute", json={"code": "x", "conversation_id": name}),
        410,
        "session_ended",
    )
