import json

import pytest

from tests.harness import receive_until, refusal
from tests.tools import calls
from tests.tools.calls import TOOLS


@pytest.fixture
def python(shared):
    return shared()


def test_a_call_suspends_the_cell_until_its_result_comes_and_is_recorded(python):
    code = "print('asking', flush=True)\ntools.double(n=tools.double(n=2)) + 1"
    body = {"code": code, "session_id": python.id, "tools": TOOLS, "idempotency_key": "once"}
    reply = python.client.post("/v1/execute", json={**body, "wait_s": 40})
    waiting = reply.json()
    assert (reply.status_code, waiting["status"], waiting["stdout"]) == (202, "waiting", "asking\n")
    [call] = waiting["tool_calls"]
    assert call == {"id": call["id"], "name": "double", "input": {"n": 2}}
    # A client that lost the reply finds the same call.
    assert python.client.post("/v1/execute", json=body).json()["tool_calls"] == [call]
    assert calls.now(python, waiting)["tool_calls"] == [call]
    assert python.get()["state"] == "busy"

    second = calls.answer(python, waiting)
    assert [each["input"] for each in second["tool_calls"]] == [{"n": 4}]
    repeat = calls.answer(python, waiting, [{"id": call["id"], "output": "too late to change"}])
    assert repeat["tool_calls"] == second["tool_calls"]
    done = calls.answer(python, second)
    assert (done["status"], done["result"], done["tool_calls"]) == ("ok", "9", [])
    assert (done["tool_calls_made"], done["variables"], done["warnings"]) == (2, [], [])
    assert calls.answer(python, second) == done

    recorded = python.get(f"/versions/{done['version']}")["tool_calls"]
    assert [(c["input"], c["output"]) for c in recorded] == [({"n": 2}, 4), ({"n": 4}, 8)]


CONCURRENT = {
    "python": "import asyncio\n"
    "print(sum(await asyncio.gather(*(tools.double.aio(n=n) for n in range(70)))))",
    "threads": "from concurrent.futures import ThreadPoolExecutor\n"
    "print(sum(ThreadPoolExecutor(5).map(lambda n: tools.double(n=n), range(5))))",
    "javascript": "const all = Array.from({length: 70}, (_, n) => tools.double({n}))\n"
    "console.log((await Promise.all(all)).reduce((a, b) => a + b))",
    "bash": """(for n in 0 1 2; do tools double "{\\"n\\": $n}" & done; wait) | jq -s add""",
}


@pytest.mark.parametrize(
    ("kind", "made", "at_once"),
    [("python", 70, 64), ("threads", 5, 5), ("javascript", 70, 64), ("bash", 3, 3)],
)
def test_calls_are_concurrent_up_to_a_bound_and_answered_in_any_order(shared, kind, made, at_once):
    session = shared("python" if kind == "threads" else kind)
    execution = calls.await_calls(session, calls.start(session, CONCURRENT[kind]), at_once)
    last = execution["tool_calls"][-1]
    execution = calls.answer(session, execution, [calls.result_of(last)])
    assert execution["status"] == "waiting" and last not in execution["tool_calls"]
    while execution["status"] == "waiting":
        assert len(execution["tool_calls"]) <= 64
        execution = calls.answer(session, execution)
    assert execution["stdout"] == f"{made * (made - 1)}\n", execution["feedback"]
    assert execution["tool_calls_made"] == made


@pytest.mark.parametrize(
    ("language", "caught", "uncaught"),
    [
        (
            "python",
            "try: tools['always-fails']()\nexcept ToolError as error: print(error)",
            "1\ntools['always-fails']()",
        ),
        (
            "javascript",
            "try { await tools['always-fails']() }\n"
            "catch (error) { console.log(error instanceof ToolError && error.message) }",
            "1\nawait tools['always-fails']()",
        ),
    ],
)
def test_an_error_is_an_exception_in_the_cell(shared, language, caught, uncaught):
    session = shared(language)
    assert calls.run(session, caught)["stdout"] == "no such customer\n"
    failed = calls.run(session, uncaught)
    error = failed["error"]
    assert (error["name"], error["message"], error["line"]) == ("ToolError", "no such customer", 2)
    assert "/srv/" not in failed["feedback"]


def test_a_bash_cell_gets_json_or_a_failing_command(shared):
    code = """echo '{"é": [1, null]}' | tools echo -
tools always-fails || echo "code $?"
tools echo '[1]'; tools echo '{'; tools absent"""
    done = calls.run(shared("bash"), code)
    assert done["stdout"] == '{"é":[1,null]}\ncode 1\n'
    for said in ("no such customer", "must be a JSON object", "not JSON", "no tool 'absent'"):
        assert said in done["stderr"]
    assert "only while a cell that was given them" in shared("bash").run("tools echo")["stderr"]


@pytest.mark.parametrize(
    ("language", "keep", "call"),
    [
        ("python", "kept = tools.echo; tools.double.description", "kept()"),
        ("javascript", "var kept = tools.echo; tools.double.description", "await kept()"),
    ],
)
def test_tools_last_one_cell_and_hide_a_variable_for_no_longer(shared, language, keep, call):
    session = shared(language)
    session.value("tools = 'mine'")
    described = calls.run(session, keep)
    assert described["result"] == "'Twice n.'"
    assert [variable["name"] for variable in described["variables"]] == ["kept"]
    assert session.value("tools") == "'mine'"
    assert "only while a cell that was given them" in session.run(call)["error"]["message"]
    assert calls.value(session, call) == "{}"


def test_values_arrive_as_they_were_sent(python):
    code = (
        "import datetime, numpy\n"
        "sent = {'self': None, 'input': [1.5, 2**70, True], 'text': 'é\\n\\0😀' * 30_000}\n"
        "print(tools.echo(**sent) == sent)\n"
        "tools.echo(day=datetime.date(2020, 1, 2), numbers=numpy.arange(2))"
    )
    done = calls.run(python, code)
    assert (done["stdout"], done["result"]) == (
        "True\n",
        "{'day': '2020-01-02', 'numbers': [0, 1]}",
    )
    waiting = calls.start(python, "print(tools.echo())")
    result = {"id": waiting["tool_calls"][0]["id"], "output": None}
    assert calls.answer(python, waiting, [result])["stdout"] == "None\n"


@pytest.mark.parametrize(
    ("code", "name", "cause"),
    [
        ("tools.absent()", "AttributeError", "There are: double, echo"),
        ("tools.echo(1)", "TypeError", "by name"),
        ("tools.echo(x=object())", "TypeError", "not JSON"),
        ("tools.echo(x=float('nan'))", "TypeError", "not JSON"),
        ("tools.echo(x='a' * 2**21)", "ToolError", "at most 512 KB"),
        ("tools.echo(x=eval('[' * 70 + ']' * 70))", "ToolError", "64 levels"),
    ],
)
def test_a_bad_call_fails_in_the_cell_and_never_reaches_the_client(python, code, name, cause):
    done = python.run(code, tools=TOOLS)
    assert (done["error"]["name"], done["tool_calls_made"]) == (name, 0)
    assert cause in done["error"]["message"]


def test_bad_results_are_refused_whole_and_the_cell_goes_on_waiting(python):
    waiting = calls.start(python, "len(tools.echo())")
    id = waiting["tool_calls"][0]["id"]
    good = {"id": id, "output": "x" * 3_000_000}
    for results, cause in [
        ([good, {"id": "other", "output": 1}], "no call 'other'"),
        ([good, good], "twice"),
        ([{"id": id}], "either `output` or `error`"),
        ([{"id": id, "output": 1, "error": "both"}], "either `output` or `error`"),
        ([], "at least 1"),
    ]:
        reply = calls.send(python, waiting, results)
        assert cause in refusal(reply, 422, "invalid_field")["message"]
    refusal(calls.send(python, waiting, [{"id": id, "output": "x" * 5_000_000}]), 413, "too_large")
    assert calls.answer(python, waiting, [good])["result"] == "3000000"
    refusal(calls.send(python, python.run("1"), [good]), 409, "conflict")

    for fields in [{"tools": TOOLS * 2}, {"tools": TOOLS, "tool_timeout_s": 10**6}]:
        refusal(python.submit("1", **fields), 422, "invalid_field")


def test_another_key_can_neither_see_nor_answer_a_call(server, python):
    waiting = calls.start(python, "tools.double(n=1)")
    path, result = f"/v1/executions/{waiting['id']}", calls.result_of(waiting["tool_calls"][0])
    with server.new_key() as stranger:
        refusal(stranger.get(path), 404, "not_found")
        refusal(stranger.post(f"{path}/tool_results", json={"results": [result]}), 404, "not_found")
    assert calls.answer(python, waiting)["result"] == "2"


def test_a_message_of_the_kernel_is_not_taken_for_a_call(python):
    done = calls.run(
        python,
        "k = get_ipython().kernel\n"
        "k.send_response(k.iopub_socket, 'tool_call', {'id': '1', 'name': 'x', 'input': {}})\n"
        "tools.echo()",
    )
    events = python.client.get(f"/v1/executions/{done['id']}/events").json()["events"]
    assert [e["content"]["name"] for e in events if e["type"] == "tool_call"] == ["echo"]


def test_the_websocket_carries_calls_and_results_across_a_dropped_connection(python):
    after = python.get()["last_seq"]
    with python.stream(after) as socket:
        code = "tools.double(n=1) + tools.double(n=10)"
        socket.send(json.dumps({"type": "execute", "code": code, "tools": TOOLS}))
        first = receive_until(socket, "tool_call")[-1]
    with python.stream(first["seq"]) as socket:
        results = {"type": "tool_results", "results": [calls.result_of(first["content"])]}
        socket.send(json.dumps(results))
        assert "execution_id" in receive_until(socket, "refused")[-1]["content"]["message"]
        socket.send(json.dumps({**results, "execution_id": first["execution_id"]}))
        answered, second = receive_until(socket, "tool_call")[-2:]
        assert answered["content"] == {"id": first["content"]["id"]}
        socket.send(json.dumps({**results, "results": [calls.result_of(second["content"])]}))
        assert receive_until(socket, "execution_done")[-1]["content"]["result"] == "22"


def test_typescript_calls_tools_as_javascript_does(shared):
    code = "const n: number = await tools.double({n: 4}); n"
    assert calls.value(shared("typescript"), code) == "8"
