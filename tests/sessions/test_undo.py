"""`undo` modes, atomic cells, restarts and replays."""

import signal
import uuid

import pytest

from tests.harness import Session, receive_until, refusal, thorough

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


@pytest.mark.thorough
def test_a_version_that_gets_no_checkpoint_says_why_and_so_does_the_feedback(own_server):
    server = own_server(checkpoints__session_mb=60, checkpoints__max_freeze_s=0.35)
    session = server.client.session(undo="every_cell", limits={"memory_mb": 1024})
    session.value("import os; noise = os.urandom(70 << 20)")
    assert "quota" in session.versions()[0]["no_checkpoint"]
    assert "quota" in refusal(session.post("rollback", version=1), 409, "not_restorable")["message"]
    feedback = session.run("large = b'1' * (400 << 20)")["feedback"]
    assert "No checkpoint of version 1" in feedback and "would take over 0.35 s" in feedback
    assert "would take" in session.versions()[1]["no_checkpoint"]
    refused = refusal(session.submit("large = 1", atomic=True, wait_s=40), 409, "not_restorable")
    assert "quota" in refused["message"] and session.value("len(large) >> 20") == "400"


@pytest.mark.parametrize(
    ("ending", "status", "undo"),
    [
        ("1 / 0", "error", "every_cell"),
        ("1 / 0", "error", "off"),
        ("time.sleep(99)", "timeout", "when_idle"),
        ("os._exit(1)", "crashed", "every_cell"),
    ],
)
def test_an_atomic_cell_that_fails_changes_nothing(client, ending, status, undo):
    session = client.session(undo=undo)
    session.value(SET_UP)
    ran = session.run(DAMAGE + ending, atomic=True, timeout_s=3)
    assert (ran["status"], ran["undone"], ran["version"]) == (status, True, 2)
    assert (session.get()["version"], files(session)) == (1, ["a", "b"])
    after = session.run(PROBE)
    assert (after["result"], after["kernel_state"]) == ("([1], 1, 'old', ['a', 'b'])", "kept")
    assert [(v["version"], v["parent"]) for v in session.versions()] == [(1, None), (2, 1), (3, 1)]
    if (status, undo) == ("error", "every_cell"):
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


@pytest.mark.thorough
def test_a_killed_server_leaves_nothing_of_an_atomic_cell_or_a_try(own_server):
    server = own_server()
    sessions = [server.client.session() for _ in range(2)]
    hang = DAMAGE + "print('.', flush=True); time.sleep(99)"
    for session in sessions:
        session.value(SET_UP)
    cell = sessions[0].start(hang, atomic=True)
    with sessions[1].stream() as socket:
        trial = sessions[1].post("try", candidates=[hang], wait_s=0).json()
        receive_until(socket, "stream")
    client = server.restart(signal.SIGKILL).client
    assert (client.finish(cell)["status"], client.finish(cell)["undone"]) == ("lost", True)
    trial = client.finish(trial)
    assert (trial["status"], trial["kept"], trial["attempts"][0]["stdout"]) == ("lost", None, ".\n")
    for session in sessions:
        ran = Session(client, session.id).run(PROBE)
        assert (ran["result"], ran["kernel_state"]) == ("([1], 1, 'old', ['a', 'b'])", "kept")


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


@pytest.mark.parametrize("undo", ["every_cell", "when_idle"])
def test_just_before_the_cell_after_a_restart_is_the_empty_kernel(client, undo):
    session = client.session(undo=undo)
    session.value(SET_UP)
    session.do("restart")
    after = session.run("y = 1")["version"]
    ways_back = [{"version": after, "before": True}]
    if undo == "every_cell":
        assert [(v["kind"], v["parent"]) for v in session.versions()[1:]] == [
            ("restart", 1),
            ("cell", 2),
        ]
        ways_back.append({"version": 2})
    for way in ways_back:
        session.do("rollback", **way)
        assert session.value("{'x', 'y'} & {*dir()}, open('a').read()") == "(set(), 'old')"
    session.do("rollback", version=1)
    assert session.value("x") == "[1]"


def test_the_version_of_a_crashed_cell_gives_what_the_next_cell_found(client):
    session = client.session(undo="every_cell")
    session.value(SET_UP)
    assert session.run("x = 2; os._exit(1)")["state_change"]["restored_from"] == 1
    session.value("x = 3")
    assert "those of version 1" in session.do("rollback", version=2)["warnings"][0]
    assert session.value("x") == "[1]"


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


@pytest.mark.parametrize("how", [{}, {"version": 2, "replay": True}, thorough({"version": 3})])
def test_forks_start_alike_and_are_independent(client, how):
    session = client.session(undo="off")
    for code in ("import os", "x = [os.urandom(8)]", "y = 1"):
        session.value(code)
    made = session.do("forks", count=3, **how)["sessions"]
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


@pytest.mark.thorough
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
