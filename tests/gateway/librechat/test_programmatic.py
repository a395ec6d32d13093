import json

from tests import third_party
from tests.gateway.librechat import calls
from tests.harness import eventually

PROGRAM = r"""
import { tool } from "@langchain/core/tools";
import { createBashProgrammaticToolCallingTool, createProgrammaticToolCallingTool } from "@librechat/agents";

const authHeaders = { Authorization: `Bearer ${process.env.TOKEN}` };
const schema = { type: "object", properties: { city: { type: "string" } } };
const asked = [];
const weather = tool(async ({ city }) => {
  asked.push(city);
  if (city === "Atlantis") throw new Error("no such city");
  return { degrees: city.length };
}, { name: "get-weather", schema });
const toolCall = {
  toolMap: new Map([[weather.name, weather]]),
  toolDefs: [{ name: weather.name, parameters: schema, allowed_callers: ["code_execution"] }],
};
const run = (make, code) => make({ authHeaders }).invoke({ code }, { toolCall });

const python = await run(createProgrammaticToolCallingTool, `
both = await asyncio.gather(get_weather(city="Oslo"), get_weather(city="Paris"))
print(sum(each["degrees"] for each in both))
json.dump(both, open("both.json", "w"))
await get_weather(city="Atlantis")`);
const bash = await run(createBashProgrammaticToolCallingTool, `set -u
{ get_weather '{"city": "Rome"}' >/tmp/rome; } &
get_weather '{"city": "Atlantis"}' || echo failed
wait; jq .degrees /tmp/rome; absent`);
console.log(JSON.stringify({ python, bash, asked: asked.sort() }));
"""
TOOLS = [{"name": "ask"}]


def post(user, headers=None, **body):
    reply = user.post("/exec/programmatic", json=body, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply.json()


def results_for(waiting, result):
    results = [{"call_id": call["id"], "result": result} for call in waiting["tool_calls"]]
    return {"continuation_token": waiting["continuation_token"], "tool_results": results}


async def test_its_python_and_bash_programs_call_each_tool_once(chat_server, user):
    printed = await third_party.run_node(
        PROGRAM, LIBRECHAT_CODE_BASEURL=f"{chat_server.url}/librechat", TOKEN=user.token
    )
    seen = json.loads(printed.splitlines()[-1])
    assert seen["asked"] == ["Atlantis", "Atlantis", "Oslo", "Paris", "Rome"]
    python, bash = seen["python"], seen["bash"]
    assert python.startswith("stdout:\n9\n") and "1 persisted file" in python
    assert 'main.py", line 5' in python and "ToolError: no such city" in python
    assert "/srv/" not in python
    assert bash.startswith("stdout:\nfailed\n4\n")
    assert "ToolError: no such city" in bash and "line 4: absent" in bash


def test_a_token_is_its_users_alone_and_an_output_that_is_too_large_raises(chat_server, user):
    files = user.upload({"name": b"Ada"})
    code = "print(await ask(name=open('name').read()))\nreturn await ask()"
    waiting = post(user, code=code, tools=TOOLS, files=files)
    assert waiting["tool_calls"][0]["input"] == {"name": "Ada"}
    with calls.User(chat_server, calls.token()) as other:
        assert post(other, **results_for(waiting, "theirs"))["status"] == "error"
    waiting = post(user, **results_for(waiting, "mine"))
    done = post(user, **results_for(waiting, "x" * 5_000_000))
    assert (done["status"], done["stdout"]) == ("completed", "mine\n")
    assert "at most 4 MB" in done["stderr"] and "line 2" in done["stderr"]
    assert post(user, **results_for(waiting, "again"))["status"] == "error"


def test_a_cancel_stops_the_program_whether_it_comes_before_or_after(chat_server, user):
    def cancel(id):
        assert user.post("/exec/programmatic/cancel", json={"request_id": id}).status_code == 204
        return {"X-LibreChat-Code-Request-ID": id}

    first = {"lang": "bash", "tools": TOOLS, "runtime_session_hint": "chat"}
    early = post(user, cancel("early"), code="sleep 600", timeout=300_000, **first)
    assert "Interrupted" in early["stderr"] or "NotRun" in early["stderr"]

    waiting = post(user, {"X-LibreChat-Code-Request-ID": "late"}, code="ask", **first)
    cancel("late")
    path = f"/v1/sessions/{early['runtime_session_id']}"
    eventually(lambda: chat_server.owner.get(path).json()["state"] == "idle")
    assert "Interrupted" in post(user, **results_for(waiting, 1))["stderr"]
