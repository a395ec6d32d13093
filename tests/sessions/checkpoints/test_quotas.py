"""What a session is told, and what it keeps, when its checkpoints do not fit."""

import pytest

from tests.harness import Server, Session, refusal
from tests.sessions.test_hibernation import ON_FILE, set_off


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"checkpoints__session_mb": 40, "checkpoints__max_freeze_s": 0.35}
    small = Server(tmp_path_factory.mktemp("quotas"), **limits)
    yield small.start()
    small.stop()


def test_background_work_that_no_checkpoint_holds_is_reported(server):
    session = server.client.session()
    grow = "kept = []; on_file('grown', lambda: kept.append(os.urandom(60 << 20)))"
    [warning] = session.run(ON_FILE + grow, checkpoint=True)["warnings"]
    assert warning.startswith("Work is pending")
    set_off(session, "grown")
    server.restart()
    ran = Session(server.client, session.id).run("pass")
    assert (ran["kernel_state"], ran["state_change"]["restored_from"]) == ("restored", 1)
    assert "quota" in ran["state_change"]["cause"]


def test_a_quota_thins_earlier_checkpoints_and_never_costs_a_version(server):
    session = server.client.session()
    for _ in range(4):
        session.run("import os; noise = os.urandom(12 << 20)", checkpoint=True)
    kept = [version["restorable"] for version in session.versions()]
    assert kept[-1] and not all(kept)

    ran = session.run("noise = os.urandom(60 << 20)", checkpoint=True)
    assert ran["status"] == "ok" and "quota" in ran["warnings"][0]
    assert [version["restorable"] for version in session.versions()] == [*kept, False]
    assert session.post("hibernate").status_code == 409
    assert session.value("len(noise) >> 20") == "60"


def test_a_version_that_gets_no_checkpoint_says_why_and_so_does_the_feedback(server):
    session = server.client.session(undo="every_cell", limits={"memory_mb": 1024})
    session.value("import os; noise = os.urandom(70 << 20)")
    assert "quota" in session.versions()[0]["no_checkpoint"]
    assert "quota" in refusal(session.post("rollback", version=1), 409, "not_restorable")["message"]
    feedback = session.run("large = b'1' * (400 << 20)")["feedback"]
    assert "No checkpoint of version 1" in feedback and "would take over 0.35 s" in feedback
    assert "would take" in session.versions()[1]["no_checkpoint"]
    refused = refusal(session.submit("large = 1", atomic=True, wait_s=40), 409, "not_restorable")
    assert "quota" in refused["message"] and session.value("len(large) >> 20") == "400"


def test_the_total_quota_spares_what_sessions_wake_from(own_server):
    client = own_server(pool__templates=True, checkpoints__total_mb=100).client
    sleeper, busy = client.session(), client.session()
    sleeper.run("x = 1")
    sleeper.do("hibernate")
    for _ in range(5):
        busy.run("import os; noise = os.urandom(20 << 20)", checkpoint=True)
    assert [v["restorable"] for v in busy.versions()][::4] == [False, True]
    assert sleeper.value("x") == "1"
