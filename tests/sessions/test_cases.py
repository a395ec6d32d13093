"""Inputs that broke similar products."""

import io
import json
import time

import httpx
import pytest
from PIL import Image

from tests.harness import eventually, printed, receive_until


def test_a_caller_who_hangs_up_leaves_a_cell_that_others_queue_behind(client, session):
    session.run("keep = 8")
    with pytest.raises(httpx.TimeoutException):
        body = {"code": "import time; time.sleep(600)", "session_id": session.id}
        client.post("/v1/execute", json=body, timeout=1)
    eventually(lambda: session.get()["state"] == "busy")
    reply = session.submit("keep", wait_s=1)
    waiting = reply.json()
    assert (reply.status_code, waiting["status"]) == (202, "queued")
    assert "queued behind a running cell" in waiting["feedback"]
    session.do("interrupt")
    assert client.finish(waiting)["result"] == "8"
    assert (
        client.get(f"/v1/executions/{waiting['queued_behind']}").json()["status"] == "interrupted"
    )


def test_a_timeout_keeps_the_output_and_the_variables(session):
    ran = session.run('step = 1; print("began"); import time; time.sleep(60)', timeout_s=2)
    assert (ran["status"], ran["stdout"]) == ("timeout", "began\n")
    assert session.value("step") == "1"


@pytest.mark.parametrize("word", ["row", "行😀", "\\x01"])
def test_long_output_is_cut_and_the_cell_runs_on(client, session, word):
    ran = session.run(f'for n in range(40000): print("{word}", n)\ndone = True')
    assert ran["truncated"] and "characters cut" in ran["stdout"]
    assert " 0\n" in ran["stdout"] and ran["stdout"].endswith(" 39999\n")
    assert len(json.dumps(ran)) < 100_000
    assert session.value("done") == "True"


def test_a_paused_reader_gets_every_line_in_order(session):
    expected = "".join(f"{n}\n" for n in range(5000))
    with session.stream(max_queue=1) as socket:
        execution = session.submit("for n in range(5000): print(n, flush=True)").json()
        assert session.client.finish(execution)["stdout"] == expected
        events = receive_until(socket, "execution_done")
    assert printed(events) == expected
    assert events[-2]["content"] == {"execution_state": "idle"}


def test_input_reaches_the_asker_on_a_websocket_and_fails_at_once_over_http(session):
    code = 'city = input("city? "); print(city.upper())'
    with session.stream() as socket:
        socket.send(json.dumps({"type": "execute", "code": code}))
        assert receive_until(socket, "input_request")[-1]["content"]["prompt"] == "city? "
        socket.send(json.dumps({"type": "input_reply", "value": "oslo"}))
        assert printed(receive_until(socket, "execution_done")) == "OSLO\n"
    assert session.run(code)["error"]["name"] == "StdinNotImplementedError"
    assert session.value("city") == "'oslo'"


def test_bytes_written_to_a_descriptor_keep_their_characters(session):
    assert session.run(r'import os; os.write(1, b"ab\xffcd\n")')["stdout"] == "ab\ufffdcd\n"
    assert session.run('os.write(1, ("€" * 2000).encode())')["stdout"] == "€" * 2000
    bytewise = 'import time\nfor b in "€😀".encode(): os.write(2, bytes([b])); time.sleep(0.02)'
    assert session.run(bytewise)["stderr"] == "€😀"


@pytest.mark.parametrize("between", ["nothing", "waiting", "hibernation"])
def test_late_output_goes_to_the_next_cell(client, session, between):
    wait = "while not os.path.exists('go'): time.sleep(0.02)"
    first = session.run(
        f"import os, threading, time\ndef work():\n    {wait}\n    print('late', flush=True)\n"
        "late = threading.Thread(target=work); late.start()"
    )
    if between != "nothing":
        client.put(f"{session.path}/files/go", content=b"").raise_for_status()
        with session.stream(after=0) as socket:
            assert receive_until(socket, "stream")[-1]["execution_id"] is None
    if between == "hibernation":
        session.do("hibernate")
    ran = session.run("open('go', 'w').close(); late.join(); print('mine')")
    assert ran["stdout"] == "late\nmine\n"
    assert session.get("/versions/1")["execution"] == first


def test_a_kernel_that_exits_is_a_crash_with_its_output(session):
    ran = session.run('print("bye", flush=True); import os, time; time.sleep(0.3); os._exit(7)')
    assert (ran["status"], ran["stdout"], ran["kernel_state"]) == ("crashed", "bye\n", "lost")
    assert "code 7" in ran["error"]["message"]
    after = session.run("2 + 2")
    assert (after["result"], after["kernel_state"]) == ("4", "lost")
    assert session.run("2 + 2")["kernel_state"] == "kept"


def test_state_outlasts_a_silent_socket(own_server):
    session = own_server(ping_interval_s=0.2).client.session()
    with session.stream(max_queue=1, ping_interval=None) as socket:
        socket.send(json.dumps({"type": "execute", "code": "total = 12"}))
        last = receive_until(socket, "execution_done")[-1]["seq"]
        session.run("print('unread')")
        time.sleep(2)
        socket.socket.close()
    with session.stream(after=last) as socket:
        assert printed(receive_until(socket, "execution_done")) == "unread\n"
        socket.send(json.dumps({"type": "execute", "code": "total + 1"}))
        assert receive_until(socket, "execution_done")[-1]["content"]["result"] == "13"


def test_a_plot_is_one_png_and_no_base64(session):
    ran = session.run('import matplotlib.pyplot as plt; plt.bar(["a", "b"], [2, 5]); plt.show()')
    [artifact] = ran["artifacts"]
    reply = httpx.get(artifact["url"], trust_env=False)
    assert reply.headers["Content-Type"] == artifact["mime_type"] == "image/png"
    assert len(reply.content) == artifact["size"]
    Image.open(io.BytesIO(reply.content)).verify()
    assert "iVBOR" not in json.dumps(ran)


@pytest.mark.parametrize("style", ["", "import seaborn; seaborn.set_theme()"])
def test_labels_in_common_scripts_have_glyphs(session, style):
    labels = [
        "中文",
        "かな",
        "한국어",
        "Ελλάς",
        "Русь",
        "عربي",
        "עברית",
        "हिन्दी",
        "বাংলা",
        "தமிழ்",
        "ไทย",
    ]
    ran = session.run(f"{style}\nimport matplotlib.pyplot as plt; plt.bar({labels}, 1); plt.show()")
    assert (ran["status"], ran["stderr"], len(ran["artifacts"])) == ("ok", "", 1)
