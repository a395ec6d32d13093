import json

import pytest
import websocket
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.gateway.jupyter.wire import V1, Channels, start
from tests.harness import Session, eventually

SLEEP = "print('began', flush=True); import time; time.sleep(600)"
GATE = """import os, time
print('began', flush=True)
while not os.path.exists('go'): time.sleep(0.02)
"""


def open_gate(client, kernel_id):
    assert client.put(f"/v1/sessions/{kernel_id}/files/go", content=b"1").status_code == 201


def test_a_pagers_text_comes_once_in_the_reply(client, kernel_id):
    with Channels(client, kernel_id) as channels:
        answer = channels.run("len?")
    assert "number of items" in answer.reply["payload"][0]["data"]["text/plain"]
    assert answer.all("display_data") == []


def test_two_framings_share_a_kernel_and_a_buffer_arrives_byte_for_byte(client, kernel_id):
    with Channels(client, kernel_id, v1=True) as new, Channels(client, kernel_id) as old:
        assert (new.socket.subprotocol, old.socket.subprotocol) == (V1, None)
        assert new.run("6 * 7").value == old.run("6 * 7").value == "42"
        sent = old.submit('import comm; comm.create_comm(target_name="t", buffers=[b"\\xff\\x00"])')
        for channels in (new, old):
            (opened,) = channels.answer(sent, reply=False).all("comm_open")
            assert opened["buffers"] == [b"\xff\x00"]


def test_every_client_sees_output_but_only_the_sender_its_reply_and_prompt(
    client, kernel_id, channels
):
    with Channels(client, kernel_id) as other:
        sent = channels.submit('print(input("city? ").upper())', allow_stdin=True)
        assert channels.answer(sent, until="input_request")[-1]["content"]["prompt"] == "city? "
        channels.send("input_reply", {"value": "oslo"}, channel="stdin")
        mine = channels.answer(sent)
        assert mine.printed() == "OSLO\n"
        assert {m["parent_header"]["session"] for m in mine} == {channels.session}
        other.ask("kernel_info_request")
        theirs = other.answer(sent, reply=False)
        assert theirs.printed() == "OSLO\n"
        assert {message["channel"] for message in theirs} == {"iopub"}


@pytest.mark.parametrize("v1", [False, True])
def test_a_widget_takes_and_sends_binary_state(client, kernel_id, v1):
    picture = bytes(range(256)) * 12_000
    with Channels(client, kernel_id, v1=v1) as channels:
        shown = channels.run("import ipywidgets; w = ipywidgets.Image(value=b'\\xff'); w")
        view = shown.one("execute_result")["data"]["application/vnd.jupyter.widget-view+json"]
        assert shown.all("comm_open")[-1]["buffers"] == [b"\xff"]
        update = {"method": "update", "state": {}, "buffer_paths": [["value"]]}
        content = {"comm_id": view["model_id"], "data": update}
        echoed = channels.ask("comm_msg", content, buffers=[picture])
        assert echoed.all("comm_msg")[0]["buffers"] == [picture]
        assert channels.run("bytes(w.value) == bytes(range(256)) * 12_000").value == "True"
        assert view["model_id"] in channels.ask("comm_info_request").reply["comms"]


def test_completion_inspection_and_display_updates_pass(channels):
    shown = channels.run("h = display('old', display_id='d'); h.update('new'); velocity = 3")
    assert shown.one("update_display_data")["transient"] == {"display_id": "d"}
    assert shown.one("update_display_data")["data"] == {"text/plain": "'new'"}
    completed = channels.ask("complete_request", {"code": "veloc", "cursor_pos": 5})
    assert completed.reply["matches"] == ["velocity"]
    assert channels.ask("inspect_request", {"code": "velocity", "cursor_pos": 3}).reply["found"]


def test_cells_are_versions_and_hidden_executions_are_not(client, kernel_id, channels):
    session = Session(client, kernel_id)
    left = session.get()["budget"]["iterations_left"]
    channels.run("x = 1")
    session.do("checkpoint")
    channels.run("a = 1", silent=True)
    channels.run("b = 1", store_history=False)
    channels.ask("kernel_info_request")
    assert channels.run("x = a + b; x").value == "2"
    versions = [(v["code"], v["status"]) for v in session.versions()]
    assert versions == [("x = 1", "ok"), ("x = a + b; x", "ok")]
    assert session.get()["budget"]["iterations_left"] == left - 2
    session.do("rollback", version=1)
    assert channels.run("x").value == "1"


def test_hibernation_is_invisible_to_a_connected_client(client, kernel_id, channels):
    channels.run("total = 12")
    channels.run("hidden = 1", silent=True)
    assert Session(client, kernel_id).do("hibernate")["state"] == "hibernated"
    assert client.get(f"/api/kernels/{kernel_id}").json()["execution_state"] == "idle"
    count = len(channels.seen)
    answer = channels.run("total + hidden")
    assert answer.value == "13"
    assert answer.types == ["busy", "execute_input", "execute_result", "execute_reply", "idle"]
    assert channels.seen[count:] == answer


def test_a_reconnect_gets_what_it_missed_once(client, kernel_id):
    with Channels(client, kernel_id, name="laptop") as first:
        sent = first.start(GATE + "print('ended'); 5")
    open_gate(client, kernel_id)
    eventually(lambda: Session(client, kernel_id).get()["version"] == 1)
    eventually(lambda: client.get(f"/api/kernels/{kernel_id}").json()["connections"] == 0)
    with Channels(client, kernel_id, name="other") as stranger:
        assert stranger.run("1") == stranger.seen
    with Channels(client, kernel_id, name="laptop") as second:
        missed = second.answer(sent)
    assert missed.types == ["stream", "execute_result", "execute_reply", "idle"]
    assert (missed.printed(), missed.value) == ("ended\n", "5")


def test_a_reconnect_replaces_a_stalled_socket_and_gets_what_that_never_read(client, kernel_id):
    url = str(client.base_url).replace("http", "ws", 1)
    stalled = websocket.create_connection(
        f"{url}/api/kernels/{kernel_id}/channels?session_id=s&token={client.token}",
        http_no_proxy=["*"],
    )
    header = {"msg_id": "m", "msg_type": "execute_request"}
    stalled.send(json.dumps({"header": header, "content": {"code": "6 * 7"}}))
    eventually(lambda: Session(client, kernel_id).get()["version"] == 1)
    with Channels(client, kernel_id, name="s") as again:
        assert again.answer("m").value == "42"
        assert client.get(f"/api/kernels/{kernel_id}").json()["connections"] == 1
    stalled.shutdown()


def test_a_reconnect_outlasts_the_server_and_hears_of_a_crash(own_server):
    server = own_server(drain_s=0)
    kernel_id = start(server.client)
    with Channels(server.client, kernel_id, name="s") as channels:
        channels.run("kept = 8")
        sent = channels.start(SLEEP)
    eventually(lambda: server.client.get(f"/api/kernels/{kernel_id}").json()["connections"] == 0)
    server.restart()
    with Channels(server.client, kernel_id, name="s") as channels:
        assert channels.answer(sent).one("error")["evalue"] == "The server shut down."
        assert channels.run("kept").value == "8"
        channels.start(SLEEP)
        server.restart(9)
    with Channels(server.client, kernel_id, name="s") as channels:
        assert channels.receive()["content"] == {"execution_state": "restarting"}
        after = channels.run("kept")
        assert after.value == "8"
        assert "State restored" in after.printed("stderr")
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    "code",
    [SLEEP, "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: pass"],
    ids=["raised", "swallowed"],
)
@pytest.mark.parametrize("store_history", [True, False], ids=["cell", "hidden"])
def test_a_time_out_is_named_in_the_only_error(client, code, store_history):
    with Channels(client, start(client, limits={"timeout_s": 2})) as channels:
        assert "time limit of 2 s" in channels.run(code, store_history=store_history).failure()


def test_a_comm_message_obeys_the_time_limit(client, kernel_id, channels):
    opened = channels.run("import comm, time; comm.create_comm().on_msg(lambda _: time.sleep(600))")
    client.patch(f"/v1/sessions/{kernel_id}", json={"limits": {"timeout_s": 1}})
    answer = channels.ask("comm_msg", {"comm_id": opened.one("comm_open")["comm_id"], "data": {}})
    assert answer.one("error")["ename"] == "Timeout"


def test_hidden_executions_spend_the_cpu_budget(client):
    with Channels(client, start(client, budget={"cpu_s": 1})) as channels:
        assert "CPU seconds" in channels.run("while True: pass", store_history=False).failure()
        assert "CPU seconds" in channels.run("1").failure()


def test_a_kernels_death_says_what_became_of_the_state(client, kernel_id, channels):
    channels.run("kept = 8")
    Session(client, kernel_id).do("checkpoint")
    failure = channels.run("import os; os._exit(7)").failure()
    assert "exited with code 7" in failure
    assert "State restored from version 1" in failure
    assert channels.run("kept").value == "8"


def test_an_ended_budget_is_explained_to_queued_cells_and_to_new_sockets(client):
    kernel_id = start(client, budget={"iterations": 2})
    with Channels(client, kernel_id) as channels:
        first = channels.start(GATE)
        sent = [channels.submit(code, stop_on_error=False) for code in "234"]
        channels.ask("kernel_info_request", channel="control")
        open_gate(client, kernel_id)
        assert channels.answer(first).reply["status"] == "ok"
        assert channels.answer(sent[0]).value == "2"
        for answer in (*map(channels.answer, sent[1:]), channels.run("5")):
            assert "budget of iterations is spent" in answer.failure()
    eventually(lambda: client.get(f"/api/kernels/{kernel_id}").status_code == 404)
    with Channels(client, kernel_id) as channels:
        assert "budget of iterations is spent" in channels.run("6").failure()
    assert client.delete(f"/api/kernels/{kernel_id}").status_code == 204


def test_what_is_too_large_is_refused_and_the_socket_lives(channels):
    assert "over the limit" in channels.run("#" * 70_000).failure()
    answer = channels.ask("comm_msg", {"comm_id": "c", "data": {}}, buffers=[bytes(17 << 20)])
    assert answer.one("error")["ename"] == "TooLarge"
    assert channels.run("1").value == "1"


def test_a_full_queue_refuses_the_rest_of_a_run_and_skips_no_cell(client, kernel_id, channels):
    channels.start(SLEEP)
    sent = [channels.submit("1") for _ in range(260)]
    assert "already queued" in channels.answer(sent[-1]).failure()
    assert channels.ask("interrupt_request", channel="control").reply == {"status": "ok"}
    late = channels.submit("1")
    statuses = [channels.answer(request_id).reply["status"] for request_id in sent]
    assert statuses == sorted(statuses)
    assert set(statuses) == {"aborted", "error"}
    channels.answer(late)
    assert channels.run("2").value == "2"


def test_an_error_aborts_the_cells_sent_before_it_and_none_sent_after(client, kernel_id, channels):
    failing = channels.start(GATE + "1 / 0")
    behind = [channels.submit("ran = True") for _ in range(20)]
    channels.ask("kernel_info_request", channel="control")
    open_gate(client, kernel_id)
    assert "ZeroDivisionError" in channels.answer(failing).failure()
    assert channels.run("'ran' in dir()").value == "False"
    assert {channels.answer(sent).reply["status"] for sent in behind} == {"aborted"}
    for _ in range(10):
        channels.run("1 / 0")
        assert channels.run("3").value == "3"


def test_control_requests_are_answered_while_a_cell_runs(channels):
    sent = channels.start(SLEEP)
    info = channels.ask("kernel_info_request", channel="control").reply
    assert info["language_info"]["name"] == "python"
    assert not info.get("debugger")
    assert "debugger" not in info["supported_features"]
    for msg_type in ("debug_request", "execute_request", "made_up_request"):
        assert channels.ask(msg_type, {"code": "1"}, channel="control").reply["status"] == "error"
    assert channels.ask("interrupt_request", channel="control").reply["status"] == "ok"
    assert channels.answer(sent).one("error")["ename"] == "KeyboardInterrupt"


def test_a_shell_request_that_the_kernel_ignores_is_still_answered(channels):
    channels.run("kept = 8")
    assert channels.ask("made_up_request").reply["status"] == "error"
    assert channels.ask("complete_request", {}).reply["status"] == "error"
    channels.send("input_reply", {"value": "unasked"}, channel="stdin")
    assert channels.run("kept").value == "8"


def test_a_shutdown_request_restarts_or_ends_the_kernel(client, kernel_id, channels):
    channels.run("x = 1")
    assert channels.ask("shutdown_request", {"restart": True}, channel="control").reply["restart"]
    fresh = channels.run("'x' in dir()")
    assert (fresh.value, fresh.printed("stderr")) == ("False", "")
    assert channels.ask("shutdown_request", channel="control").reply["status"] == "ok"
    assert channels.receive()["content"] == {"execution_state": "dead"}
    with pytest.raises(ConnectionClosed):
        channels.receive()
    with pytest.raises(InvalidStatus, match="404"):
        Channels(client, kernel_id)


def test_loose_messages_run(channels):
    headers = [
        {"date": ""},
        {"date": "2026-01-02T03:04:05.678901"},
        {"date": "2026-13-45T99:00:00Z", "version": "x", "username": None},
        {"date": 1767323045.5, "session": "host"},
        {"session": "kernelgate", "version": "4.1"},
    ]
    for number, extra in enumerate(headers):
        header = {"msg_id": f"m{number}", "msg_type": "execute_request", **extra}
        channels.send_message({"header": header, "content": {"code": "6 * 7"}, "buffers": {}})
        answer = channels.answer(f"m{number}")
        assert (answer.value, answer.printed("stderr")) == ("42", "")
        assert all(m["msg_type"] == m["header"]["msg_type"] for m in answer)


@pytest.mark.parametrize("v1", [False, True])
def test_a_bad_frame_gets_an_error_and_the_socket_lives(client, kernel_id, v1):
    with Channels(client, kernel_id, v1=v1) as channels:
        for frame in ("", "{", "[1]", "{}", "[" * 100_000, b"", b"\x7f" * 64, bytes(64)):
            channels.socket.send(frame)
            assert channels.receive()["content"]["ename"] == "BadRequest"
        assert "`code`" in channels.ask("execute_request", {"code": 5}).failure()
        assert "not Unicode" in channels.run("'\ud800'").failure()
        assert channels.run("1").value == "1"


def test_long_output_comes_in_small_frames_and_an_error_is_never_cut(channels):
    answer = channels.run("print('\\x01€' * 600_000); raise ValueError('v' * 300_000)")
    assert answer.printed() == "\x01€" * 600_000 + "\n"
    assert max(len(json.dumps(message)) for message in answer.all("stream")) < 1 << 20
    assert answer.one("error")["evalue"] == "v" * 300_000


def test_a_socket_needs_the_owners_key_and_a_known_origin(server, client, kernel_id):
    path = f"/api/kernels/{kernel_id}/channels"
    with pytest.raises(InvalidStatus, match="401"), client.socket(path, additional_headers={}):
        pass
    with pytest.raises(InvalidStatus, match="403"), client.socket(path, origin="http://a.test"):
        pass
    with server.new_key() as stranger, pytest.raises(InvalidStatus, match="404"):
        Channels(stranger, kernel_id)
    with client.socket(f"{path}?token={client.token}", additional_headers={}):
        pass
    assert client.token not in server.log.partition("Key:")[2].partition("\n")[2]
