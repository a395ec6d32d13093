from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.model.clients import gated, mcp_client, refusal, run
from tests.harness import eventually

SETUP = "x = 41; open('a.txt', 'w').write('file')"
STATE = "print(x + 1, open('a.txt').read())"


def begin(client, chat, iterations):
    conversation = chat.headers["Openai-Conversation-Id"]
    return client.session(conversation_id=conversation, budget={"iterations": iterations})


def keep_state(chat, **fields):
    return chat.send("POST", "sessions", keep_state=True, **fields)


def refused_for(reply):
    assert reply.status_code == 410, reply.text
    assert "keep_state" not in reply.text
    return reply.json()["error"]["reason"]


def test_a_spent_budget_names_the_step_that_keeps_every_languages_work(client, chat):
    first = begin(client, chat, 2)
    node = chat.run("let n = 6", language="js")
    assert "new_session with keep_state" in chat.run(SETUP)["feedback"]
    spent = chat.send("POST", "execute", code=STATE)
    assert spent.status_code == 410 and "new_session with keep_state" in spent.text
    assert "keep_state" not in client.post(f"{first.path}/restart").text
    eventually(lambda: client.get(f"/v1/sessions/{node['session_id']}").json()["end_reason"])

    renewed = keep_state(chat).json()
    assert "javascript" in renewed["feedback"] and "Iterations left: 2." in renewed["feedback"]
    assert renewed["session_id"] in chat.send("POST", "execute", code="1", session_id=first.id).text
    assert "42 file" in chat.run(STATE)["feedback"]
    continued = chat.run("n * 7", language="js")
    assert "result:\n42" in continued["feedback"]


@pytest.mark.thorough
async def test_an_open_session_goes_on_by_its_id_alone(client):
    async with mcp_client(client) as mcp:
        first = (await run(mcp, SETUP)).structured_content["session_id"]
        arguments = {"keep_state": True, "session_id": first}
        second = (await mcp.call_tool("new_session", arguments)).structured_content["session_id"]
        client.made += [first, second]
        budget = client.get(f"/v1/sessions/{second}").json()["budget"]
        assert budget["iterations_left"] == budget["iterations"]
        assert (
            "42 file" in (await run(mcp, STATE, session_id=second)).structured_content["feedback"]
        )
        for purge in (False, True):
            client.delete(f"/v1/sessions/{second}", params={"purge": purge})
            assert refusal(await mcp.call_tool("new_session", arguments))["reason"] == "deleted"


@pytest.mark.parametrize("iterations", [1, 5])
@pytest.mark.parametrize("reason", ["deleted", "operator"])
def test_a_stopped_session_stays_stopped(server, client, chat, reason, iterations):
    """With one iteration, the budget has ended the session before it is stopped."""
    session = begin(client, chat, iterations)
    chat.run(SETUP)
    if reason == "deleted":
        client.delete(session.path)
    else:
        server.admin("sessions", "end", session.id)
    assert refused_for(keep_state(chat)) == reason
    assert refused_for(keep_state(chat, session_id=session.id)) == reason
    assert chat.send("POST", "execute", code=STATE).status_code == 410


def test_neither_an_empty_session_nor_a_persons_fork_leads_back_to_a_stopped_one(client, chat):
    session = begin(client, chat, 5)
    chat.run(SETUP)
    client.delete(session.path)
    fork = client.post(f"{session.path}/fork", json={"continue_conversation": False}).json()
    client.made.append(fork["id"])
    assert refused_for(chat.send("POST", "execute", code=STATE)) == "deleted"
    assert refused_for(keep_state(chat)) == "deleted"
    chat.ask("POST", "sessions")
    assert refused_for(keep_state(chat, session_id=session.id)) == "deleted"
    assert keep_state(chat).is_success
    assert "NameError" in chat.run(STATE)["feedback"]


def test_a_stop_during_the_last_cell_holds_while_a_model_keeps_asking(client, chat):
    session = begin(client, chat, 1)
    running = chat.ask("POST", "execute", code=gated(SETUP))
    eventually(lambda: chat.output(running) == ["waiting\n"], 90)
    with ThreadPoolExecutor(1) as pool:
        stopping = pool.submit(client.delete, session.path)
        while not stopping.done():
            assert keep_state(chat).status_code in (409, 410)
    assert refused_for(keep_state(chat)) == "deleted"
    assert "keep_state" not in chat.finished(running)["feedback"]


@pytest.mark.thorough
def test_a_language_that_was_stopped_is_named_as_lost(client, chat):
    chat.run(SETUP)
    client.delete(f"/v1/sessions/{chat.run('let n = 6', language='js')['session_id']}")
    assert "javascript state was NOT carried over" in keep_state(chat).json()["feedback"]
    assert "42 file" in chat.run(STATE)["feedback"]
    assert "ReferenceError" in chat.run("n", language="js")["feedback"]


def test_a_state_that_was_lost_is_not_said_to_be_kept(client, chat):
    conversation = chat.headers["Openai-Conversation-Id"]
    client.session(conversation_id=conversation, undo="off", budget={"iterations": 2})
    chat.run(SETUP)
    chat.run("import os; os._exit(1)")
    feedback = keep_state(chat).json()["feedback"]
    assert "State lost" in feedback and "with its variables" not in feedback
