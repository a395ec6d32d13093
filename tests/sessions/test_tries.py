"""Several candidates from one state."""

import pytest

from tests.harness import receive_until, refusal

SET_UP = "import os, time; x = [0]; open('f', 'w').write('start')"


def candidate(number, then=""):
    return f"x.append({number}); open('f', 'w').write('{number}'); open('{number}', 'w').close(); {then}"


def attempt(session, *candidates, **fields):
    reply = session.post("try", candidates=candidates, **fields)
    assert reply.status_code in (200, 202), reply.text
    return session.client.finish(reply.json())


def state(session):
    return session.value("x, open('f').read(), sorted(os.listdir())")


def test_the_lowest_index_that_passes_is_kept_and_every_attempt_is_a_version(client):
    session = client.session(undo="every_cell")
    session.value(SET_UP)
    candidates = candidate(1, "1 / 0"), candidate(2, "time.sleep(1)"), candidate(3), "os._exit(1)"
    tried = attempt(session, *candidates)
    assert [(a["status"], a["passed"], a["version"]) for a in tried["attempts"]] == [
        ("error", False, 2),
        ("ok", True, 3),
        ("ok", True, 4),
        ("crashed", False, 5),
    ]
    assert (tried["status"], tried["kept"], tried["version"], tried["iterations_left"]) == (
        "ok",
        1,
        3,
        198,
    )
    assert "may have made changes" not in tried["attempts"][0]["feedback"]
    assert client.get(f"{session.path}/try/{tried['id']}").json() == tried
    assert client.get(tried["attempts"][2]["artifacts"][1]["url"]).text == "3"
    assert client.get(f"{session.path}/files/f").text == "2"
    assert state(session) == "([0, 2], '2', ['2', 'f'])"
    versions = session.versions()
    assert [v["parent"] for v in versions] == [None, 1, 1, 1, 1, 3]
    assert all(v["restorable"] for v in versions)
    session.do("rollback", version=4)
    assert state(session) == "([0, 3], '3', ['3', 'f'])"


def test_a_check_decides_and_leaves_no_trace(session):
    session.value(SET_UP)
    check = "open('checked', 'w').close(); assert x.pop() == 2, 'not two'"
    tried = attempt(session, candidate(1), candidate(2), "1 / 0", check=check)
    checks = [a["check"] and a["check"]["status"] for a in tried["attempts"]]
    assert (checks, tried["kept"]) == (["error", "ok", None], 1)
    assert "not two" in tried["feedback"]
    assert state(session) == "([0, 2], '2', ['2', 'f'])"


@pytest.mark.parametrize(
    ("code", "fields", "status"),
    [(candidate(1, "1 / 0"), {}, "error"), (candidate(1), {"keep": "none"}, "ok")],
)
def test_if_none_is_kept_the_session_is_as_it_was(session, code, fields, status):
    session.value(SET_UP)
    tried = attempt(session, code, idempotency_key="once", **fields)
    assert (tried["status"], tried["kept"], session.get()["version"]) == (status, None, 1)
    assert attempt(session, code, idempotency_key="once", **fields)["id"] == tried["id"]
    assert state(session) == "([0], 'start', ['f'])"


def test_the_cpu_of_all_is_charged_and_the_last_iteration_is_enough(client):
    session = client.session(budget={"iterations": 1})
    burn = (
        "import time\nend = time.process_time() + 0.5\nwhile time.process_time() < end: pass\nx = 1"
    )
    tried = attempt(session, burn, burn, check=burn)
    ended = session.get()
    assert (tried["kept"], ended["state"]) == (0, "ended")
    assert tried["cpu_ms"] == sum(a["cpu_ms"] + a["check"]["cpu_ms"] for a in tried["attempts"]) > 0
    assert ended["budget"]["cpu_s"] - ended["budget"]["cpu_s_left"] >= tried["cpu_ms"] / 1000 - 0.01
    assert session.fork(budget={"iterations": 5}).value("x") == "1"


def test_an_interrupt_stops_every_attempt_and_keeps_none(client, session):
    session.value(SET_UP)
    hang = candidate(2, "print('.', flush=True); time.sleep(99)")
    with session.stream(after=session.get()["last_seq"]) as socket:
        reply = session.post("try", candidates=[candidate(1), hang], wait_s=0)
        receive_until(socket, "stream")
    assert (reply.status_code, session.get()["state"]) == (202, "busy")
    session.do("interrupt")
    tried = client.finish(reply.json())
    assert (tried["status"], tried["kept"], tried["attempts"][1]["status"]) == (
        "interrupted",
        None,
        "interrupted",
    )
    assert state(session) == "([0], 'start', ['f'])"


def test_bad_requests_name_their_cause(session):
    for candidates in ([], ["1"] * 9):
        assert (
            refusal(session.post("try", candidates=candidates), 422, "invalid_field")["field"]
            == "candidates"
        )
    large = session.post("try", candidates=["1"], check="1" * 70_000)
    assert refusal(large, 413, "too_large")["field"] == "check"
