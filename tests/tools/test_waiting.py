"""What else can happen to a session while a cell waits, and afterwards."""

import signal
import time

import pytest

from tests.harness import Session, eventually, refusal
from tests.tools import calls

IN_THREADS = """from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(2) as pool:
    list(pool.map(lambda n: tools.double(n=n), range(9)))"""


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "while True:\n try: tools.echo()\n except ToolError: pass"),
        ("python", IN_THREADS),
        ("python", "await tools.echo.aio()"),
        ("javascript", "for (;;) try { await tools.echo() } catch {}"),
        ("bash", "while :; do tools echo; done"),
    ],
    ids=["blocking", "threads", "asyncio", "javascript", "bash"],
)
def test_an_interrupt_ends_the_wait_and_keeps_the_kernel(shared, language, code):
    session = shared(language)
    waiting = calls.start(session, code)
    session.do("interrupt")
    done = calls.ended(session, waiting)
    assert (done["status"], done["kernel_state"], done["tool_calls"]) == ("interrupted", "kept", [])
    assert "may have run all the same" in done["feedback"]
    refusal(
        calls.send(session, waiting, [calls.result_of(waiting["tool_calls"][0])]), 409, "conflict"
    )
    assert not session.get(f"/versions/{done['version']}")["tool_calls"][0]["answered"]
    again = {"python": "print(tools.echo())", "javascript": "console.log(await tools.echo())"}
    assert calls.run(session, again.get(language, "tools echo"))["stdout"] == "{}\n"


def test_waiting_has_its_own_deadline_and_computing_meanwhile_still_counts(shared):
    session = shared()
    waiting = calls.start(session, "tools.double(n=1)", timeout_s=2)
    time.sleep(2.2)
    done = calls.answer(session, waiting)
    assert (done["status"], done["result"]) == ("ok", "2")
    assert done["duration_ms"] >= done["tool_wait_ms"] > 0

    late = calls.ended(session, session.run("tools.echo()", tools=calls.TOOLS, tool_timeout_s=0.2))
    assert (late["status"], late["error"]["name"]) == ("timeout", "ToolTimeout")
    assert "the tool echo in 0.2 s" in late["feedback"] and late["kernel_state"] == "kept"

    code = "import threading\nthreading.Thread(target=tools.echo).start()\nwhile True: pass"
    busy = calls.ended(session, session.run(code, tools=calls.TOOLS, timeout_s=0.5))
    assert (busy["status"], busy["error"]["name"]) == ("timeout", "Timeout")


def test_what_is_asked_of_the_session_meanwhile_takes_its_turn_after_the_cell(client):
    session = client.session(undo="every_cell")
    waiting = calls.start(session, "def again(n): return tools.double(n=n)\nx = again(1)")
    behind = session.submit("x += 1").json()
    assert (behind["status"], behind["queued_behind"]) == ("queued", waiting["id"])
    calls.answer(session, waiting)
    assert client.finish(behind)["status"] == "ok"
    session.do("hibernate")
    assert calls.value(session, "again(x)") == "6"

    undone = calls.run(session, "x = again(50); 1 / 0", atomic=True)
    assert undone["undone"] and "tool calls did outside the session is not" in undone["feedback"]
    assert session.value("x") == "3"

    waiting = calls.start(session, "again(1)")
    client.delete(session.path)
    assert calls.ended(session, waiting)["error"]["name"] == "SessionEnded"


def test_a_replay_uses_the_recorded_results_in_their_order_and_a_fork_has_them(client):
    session = client.session(undo="off")
    code = (
        "import asyncio\n"
        "got = [await c for c in asyncio.as_completed([tools.echo.aio(n=n) for n in range(3)])]\n"
        "try: tools['always-fails']()\n"
        "except ToolError as error: got.append(str(error))"
    )
    execution = calls.await_calls(session, calls.start(session, code), 3)
    ids = {call["input"]["n"]: call["id"] for call in execution["tool_calls"]}
    for n in (2, 0, 1):
        execution = calls.answer(session, execution, [{"id": ids[n], "output": f"was {n}"}])
    assert calls.answer(session, execution)["status"] == "ok"
    stopped = calls.start(session, "got.append('before'); tools.echo(); got.append('after')")
    session.do("interrupt")
    version = calls.ended(session, stopped)["version"]
    got = session.value("got")
    assert got == "['was 2', 'was 0', 'was 1', 'no such customer', 'before']"

    made = session.do("fork", version=version, replay=True)
    fork = Session(client, made["id"])
    assert (made["replayed"], made["differed"], fork.value("got")) == ([1, 2], [], got)
    assert fork.get("/versions/1")["tool_calls"] == session.get("/versions/1")["tool_calls"]


@pytest.mark.parametrize(
    ("language", "code", "show"),
    [
        ("javascript", "var got = await tools.echo()", "console.log(got)"),
        ("bash", "got=$(tools echo | jq -r .)", "echo $got"),
    ],
)
def test_the_other_languages_replay_from_the_record_too(client, language, code, show):
    session = client.session(language=language, undo="off")
    waiting = calls.start(session, code)
    calls.answer(session, waiting, [{"id": waiting["tool_calls"][0]["id"], "output": "recorded"}])
    session.run("got=0")
    assert session.do("rollback", version=1, replay=True)["replayed"] == [1]
    assert session.run(show)["stdout"] == "recorded\n"


def test_a_replay_that_would_need_the_tool_is_refused_and_secrets_stay_out_of_the_record(client):
    secret = "a-secret-of-this-session"
    session = client.session(undo="off", secrets={"TOKEN": secret})
    waiting = calls.start(session, "import os; x = tools.echo(token=os.environ['TOKEN'])")
    [call] = waiting["tool_calls"]
    assert secret not in str(call)
    calls.answer(session, waiting, [{"id": call["id"], "output": secret}])
    assert session.value("x == os.environ['TOKEN']") == "True"
    [recorded] = session.get("/versions/1")["tool_calls"]
    assert recorded["masked"] and secret not in str(recorded)
    reply = session.post("rollback", version=1, replay=True)
    assert "held a secret" in refusal(reply, 409, "not_restorable")["message"]

    session.do("restart")
    version = calls.run(session, "import os; y = tools.echo(id=os.urandom(8).hex())")["version"]
    session.run("y = 'later'")
    reply = session.post("rollback", version=version, replay=True)
    assert "not in its record" in refusal(reply, 409, "not_restorable")["message"]
    assert session.value("y") == "'later'"


def test_a_cell_is_held_to_the_settings_and_can_finish_while_the_server_stops(own_server):
    server = own_server(tools__calls=3, tools__total_mb=1, drain_s=60)
    session = server.client.session()
    done = calls.run(session, "for n in range(9): tools.echo()")
    assert done["tool_calls_made"] == 3 and "at most 3 tool calls" in done["error"]["message"]

    waiting = calls.start(session, "tools.echo(x='a' * 500_000); tools.echo(x='a' * 500_000)")
    too_much = {"id": waiting["tool_calls"][0]["id"], "output": "a" * 600_000}
    refusal(calls.send(session, waiting, [too_much]), 413, "too_large")
    assert "1 MB of inputs and outputs" in calls.answer(session, waiting)["error"]["message"]

    waiting = calls.start(session, "x = tools.double(n=4)")
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: "shutting down" in server.client.get("/healthz").text)
    assert calls.answer(session, waiting)["status"] == "ok"
    assert server.process.wait(120) == 0

    session = Session(server.start(tools__total_wait_s=0.3).client, session.id)
    done = calls.ended(session, session.run("tools.echo(x=x)", tools=calls.TOOLS))
    assert done["status"] == "timeout" and "0.3 s in all" in done["error"]["message"]


def test_a_cell_that_waits_while_the_server_is_killed_is_lost_and_its_calls_are_kept(own_server):
    server = own_server()
    session = server.client.session()
    waiting = calls.answer(session, calls.start(session, "tools.double(n=1); tools.echo()"))
    session = Session(server.restart(signal.SIGKILL).client, session.id)
    lost = calls.now(session, waiting)
    assert (lost["status"], lost["tool_calls"], lost["tool_calls_made"]) == ("lost", [], 2)
    assert [call["answered"] for call in session.get("/versions/1")["tool_calls"]] == [True, False]
    refusal(
        calls.send(session, waiting, [*map(calls.result_of, waiting["tool_calls"])]),
        409,
        "conflict",
    )
