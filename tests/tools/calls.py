"""Plays the application whose tools a cell calls."""

from tests.harness import eventually

TOOLS = [
    {"name": "double", "description": "Twice n.", "input_schema": {"type": "object"}},
    {"name": "echo"},
    {"name": "always-fails"},
]


def result_of(call):
    if call["name"] == "always-fails":
        return {"id": call["id"], "error": "no such customer"}
    given = call["input"]
    return {"id": call["id"], "output": 2 * given["n"] if call["name"] == "double" else given}


def send(session, execution, results, **fields):
    path = f"/v1/executions/{execution['id']}/tool_results"
    return session.client.post(path, json={"results": results, **fields})


def answer(session, execution, results=None):
    """Returns when the cell has ended or is waiting."""
    results = results or [*map(result_of, execution["tool_calls"])]
    reply = send(session, execution, results)
    assert reply.status_code in (200, 202), reply.text
    return session.client.finish(reply.json())


def start(session, code, **fields):
    execution = session.run(code, tools=TOOLS, **fields)
    assert execution["status"] == "waiting", execution["feedback"]
    return execution


def run(session, code, **fields):
    execution = session.run(code, tools=TOOLS, **fields)
    while execution["status"] == "waiting":
        execution = answer(session, execution)
    return execution


def value(session, code, **fields):
    execution = run(session, code, **fields)
    assert execution["status"] == "ok", execution["feedback"]
    return execution["result"]


def now(session, execution):
    return session.client.get(f"/v1/executions/{execution['id']}").json()


def await_calls(session, execution, count):
    eventually(lambda: len(now(session, execution)["tool_calls"]) >= count)
    execution = now(session, execution)
    assert len(execution["tool_calls"]) == count
    return execution


def ended(session, execution):
    eventually(lambda: now(session, execution)["status"] not in ("running", "waiting"))
    return now(session, execution)
