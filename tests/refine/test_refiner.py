import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import ConnectionClosedOK, InvalidStatus

from tests.harness import eventually, receive_until
from tests.refine.scripted import ending, fenced, finish, refine, start


def test_progress_streams_and_resumes_by_number(client, model):
    model.will(gate := model.gate(), fenced("2"))
    state = start(client, code="1 / 0")
    path = f"/v1/refine/{state['id']}"
    with client.socket(f"{path}/stream") as stream:
        events = receive_until(stream, "attempt_done")
        assert client.get(path).status_code == 202
        gate.set()
        events += receive_until(stream, "refine_done")
        with pytest.raises(ConnectionClosedOK):
            stream.recv(60)
    kinds = ["started", *["attempt_started", "attempt_done"] * 2, "refine_done"]
    assert [(event["seq"], event["type"]) for event in events] == [*enumerate(kinds, 1)]
    assert events[-1]["content"] == client.get(path).json()
    with client.socket(f"{path}/stream?after=2") as stream:
        assert receive_until(stream, "refine_done") == events[2:]


def test_cancelling_interrupts_the_cell_and_undoes_it(client, model, session):
    session.value("x = 1")
    with session.stream(session.get()["last_seq"]) as stream:
        code = "import time; x = 2; print(x, flush=True); time.sleep(600)"
        state = start(client, session_id=session.id, code=code)
        receive_until(stream, "stream")
    second = client.post("/v1/refine", json={"task": "Also.", "session_id": session.id})
    assert second.status_code == 409
    state = finish(client, client.post(f"/v1/refine/{state['id']}/cancel").json())
    assert ending(state) == ("interrupted", "cancelled", 1) and model.requests == []
    assert session.value("x") == "1"


def test_deleting_cancels_a_call_and_purging_erases(client, model):
    model.will(model.gate(), fenced("1"))
    path = f"/v1/refine/{start(client)['id']}"
    eventually(lambda: model.requests, 90)
    assert client.delete(path).status_code == 204
    assert ending(client.get(path).json()) == ("interrupted", "cancelled", 0)
    assert client.delete(path, params={"purge": True}).status_code == 204
    assert client.get(path).status_code == 404


def test_an_idempotency_key_starts_one_loop_and_no_other_key_sees_it(refining, client, model):
    model.will(fenced("1"))
    key, other = uuid.uuid4().hex, refining.new_key()
    with ThreadPoolExecutor(4) as pool:
        states = [*pool.map(lambda _: refine(client, idempotency_key=key), range(4))]
    assert states == [refine(client, idempotency_key=key)] * 4 and len(model.requests) == 1
    path = f"/v1/refine/{states[0]['id']}"
    replies = [other.get(path), other.post(f"{path}/cancel"), other.delete(f"{path}?purge=true")]
    replies.append(other.post("/v1/refine", json={"task": "a", "session_id": client.made[0]}))
    assert [reply.status_code for reply in replies] == [404] * 4
    with pytest.raises(InvalidStatus, match="404"), other.socket(f"{path}/stream"):
        pass
    assert refine(other, idempotency_key=key, code="1")["id"] != states[0]["id"]
    other.purge_made()


def test_bad_requests_name_their_field(client, session):
    for status, field, value in [
        (422, "task", " \n"),
        (422, "max_iterations", 0),
        (422, "max_iterations", 21),
        (422, "timeout_s", 601),
        (422, "language", "js"),
        (422, "chek", "1"),
        (413, "check", "#" * 70_000),
    ]:
        body = {"task": "Do it.", "session_id": session.id, field: value}
        reply = client.post("/v1/refine", json=body)
        assert (reply.status_code, reply.json()["error"]["field"]) == (status, field)
    client.delete(session.path)
    assert (
        client.post("/v1/refine", json={"task": "a", "session_id": session.id}).status_code == 410
    )


def test_without_a_model_it_says_which_setting_is_missing(server):
    reply = server.client.post("/v1/refine", json={"task": "Do it."})
    assert reply.status_code == 503 and "KERNELGATE_MODEL__URL" in reply.text


def test_a_loop_in_flight_at_a_restart_is_lost_and_never_resumed(own_server, model):
    server = own_server(model__url=model.url, model__concurrent=1, model__retries=0)
    done = refine(server.client, code="1")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        for calls, (how, url) in enumerate(
            [(signal.SIGTERM, model.url), (signal.SIGKILL, nowhere)]
        ):
            model.will(model.gate(), fenced("1"))
            start(server.client, idempotency_key=how.name)
            eventually(lambda calls=calls: len(model.requests) > calls, 90)
            assert server.client.post("/v1/refine", json={"task": "More."}).status_code == 429
            server.restart(how, model__url=url)
            assert ending(start(server.client, idempotency_key=how.name)) == ("lost", "lost", 0)
        assert "cannot be reached" in refine(server.client)["message"]
    assert server.client.get(f"/v1/refine/{done['id']}").json() == done
    assert server.client.execute("6 * 7")["result"] == "42"
    assert len(model.requests) == 2 and "Traceback" not in server.log
