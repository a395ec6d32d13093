"""The recipes of docs/guides/agents.md, with the real packages and the server's default settings."""

import asyncio
import json

from tests import third_party
from tests.refine.scripted import ScriptedModel

FRAMEWORKS = ("pydantic-ai", "OpenAI Agents SDK", "LangChain")
# Three failures in a row, a cell that outlasts a timeout of 5 s, and never a session_id.
CELLS = ("x = 41", "1 / 0", "missing", "[][0]", "import time; time.sleep(6); x + 1")


def completion(number, finish_reason, **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", **message},
    }
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    head = {"id": f"reply{number}", "object": "chat.completion", "created": 1, "model": "scripted"}
    return 200, {**head, "choices": [choice], "usage": usage}


def running(number, code):
    function = {"name": "execute_code", "arguments": json.dumps({"code": code})}
    call = {"id": f"call{number}", "type": "function", "function": function}
    return completion(number, "tool_calls", content=None, tool_calls=[call])


async def results_seen_through(framework, server, client):
    with ScriptedModel() as model:
        model.will(*map(running, range(len(CELLS)), CELLS), completion(99, "stop", content="Done."))
        printed = await third_party.run(
            third_party.recipe("guides/agents.md", framework),
            KERNELGATE_URL=server.url,
            KERNELGATE_TOKEN=client.token,
            MODEL="scripted",
            OPENAI_BASE_URL=model.url,
            OPENAI_API_KEY="unused",
        )
        assert printed.splitlines()[-1] == "Done.", framework
        messages = model.requests[-1]["messages"]
    contents = [message["content"] for message in messages if message["role"] == "tool"]
    return [json.loads(text if isinstance(text, str) else text[0]["text"]) for text in contents]


async def test_each_recipe_keeps_its_state_through_failing_and_slow_cells(server, client):
    runs = (results_seen_through(framework, server, client) for framework in FRAMEWORKS)
    seen = await asyncio.gather(*runs)
    client.made += [results[0]["session_id"] for results in seen]
    for results in seen:
        assert [result["status"] for result in results] == ["ok", "error", "error", "error", "ok"]
        assert "42" in results[-1]["feedback"]
        assert ["new session" in result["feedback"] for result in results] == [True] + [False] * 4
    assert len({result["session_id"] for results in seen for result in results}) == len(FRAMEWORKS)
