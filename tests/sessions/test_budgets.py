import uuid

import pytest
from websockets.exceptions import ConnectionClosedOK

from tests.harness import Session, eventually, receive_until


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"], reply.json()["error"]["reason"]


def test_the_last_iteration_returns_its_result_and_then_the_session_ends(server, client):
    before = server.sandboxes()
    session = client.session(budget={"iterations": 2})
    with session.stream() as socket:
        session.run("x = 21")
        last = session.run("x * 2")
        assert (last["result"], last["iterations_left"]) == ("42", 0)
        *_, done, ended = receive_until(socket, "session_ended")
        assert (done["type"], ended["content"]["reason"]) == ("execution_done", "iterations")
        with pytest.raises(ConnectionClosedOK):
            socket.recv(30)
    eventually(lambda: server.sandboxes() <= before)
    for reply in (session.submit("x"), session.post("restart"), session.post("interrupt")):
        assert refusal(reply) == (410, "session_ended", "iterations")
    assert len(session.versions()) == len(session.get("/notebook")["cells"]) == 2


def test_spent_cpu_stops_the_cell_and_ends_the_session(client):
    session = client.session(budget={"cpu_s": 1.5})
    ran = session.run("print('began', flush=True)\nwhile True: pass")
    assert (ran["status"], ran["stdout"]) == ("timeout", "began\n")
    assert refusal(session.submit("1")) == (410, "session_ended", "cpu")


def test_a_lifetime_ends_a_session_that_nobody_calls(client):
    session = client.session(budget={"lifetime_s": 1})
    with session.stream() as socket:
        assert receive_until(socket, "session_ended")[-1]["content"]["reason"] == "lifetime"
    assert refusal(session.submit("1")) == (410, "session_ended", "lifetime")


def test_a_conversation_gets_a_fresh_budget_only_by_asking(client):
    name = uuid.uuid4().hex

    def execute(**fields):
        return client.post("/v1/execute", json={"code": "1", "conversation_id": name, **fields})

    python = client.session(conversation_id=name, budget={"iterations": 2})
    assert client.execute("1", conversation_id=name, language="js")["iterations_left"] == 1
    assert client.execute("1", conversation_id=name)["iterations_left"] == 0
    assert execute().status_code == execute(language="js").status_code == 410
    eventually(
        lambda: (
            client.get("/v1/sessions", params={"conversation_id": name, "open": True}).json()[
                "sessions"
            ]
            == []
        )
    )
    client.delete(python.path, params={"purge": True})
    assert refusal(execute()) == (410, "session_ended", "iterations")

    renewed = client.session(conversation_id=name)
    assert client.execute("1", conversation_id=name)["session_id"] == renewed.id
    assert client.execute("1", conversation_id=name, language="js")["iterations_left"] == 198


def test_deleting_a_conversations_session_refunds_nothing(client):
    name = uuid.uuid4().hex
    path = f"/v1/sessions/{client.execute('1', conversation_id=name)['session_id']}"
    client.delete(path)
    reply = client.post("/v1/execute", json={"code": "1", "conversation_id": name})
    assert refusal(reply) == (410, "session_ended", "deleted")
    client.delete(path, params={"purge": True})
    assert client.execute("1", conversation_id=name)["iterations_left"] == 198


def test_patch_raises_time_memory_and_budget_and_keeps_state(client):
    session = client.session(limits={"memory_mb": 64, "timeout_s": 1}, budget={"iterations": 2})
    session.run("kept = 1", timeout_s=60)
    change = {"limits": {"memory_mb": 1024, "timeout_s": 60}, "budget": {"iterations": 10}}
    changed = client.patch(session.path, json=change).json()
    assert (changed["limits"]["memory_mb"], changed["budget"]["iterations_left"]) == (1024, 9)
    ran = session.run("import time; time.sleep(1.5); len(b'x' * (800 << 20)) >> 20, kept")
    assert (ran["result"], ran["kernel_state"]) == ("(800, 1)", "kept")
    for limits in ({"memory_mb": 10**6}, {"memory_mb": 64}, {"disk_mb": 512}):
        reply = client.patch(session.path, json={"limits": limits})
        assert (reply.status_code, reply.json()["error"]["field"]) == (
            422,
            f"limits.{next(iter(limits))}",
        )


def test_a_fork_outside_the_conversation_has_a_budget_of_its_own(client):
    base = client.session(budget={"iterations": 2}, conversation_id="forks-and-budgets")
    base.value("x = 1")
    for fork in base.do("forks", count=2)["sessions"]:
        fork = Session(client, fork["id"])
        assert [fork.run("x")["iterations_left"] for _ in range(2)] == [1, 0]
    assert base.get()["budget"]["iterations_left"] == 1
    assert base.fork(continue_conversation=True).get()["budget"]["iterations_left"] == 1
