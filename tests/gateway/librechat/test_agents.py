"""The unmodified `@librechat/agents`, through the graph node that LibreChat runs its tools in."""

import json

from tests import third_party

PROGRAM = r"""
import { AIMessage } from "@langchain/core/messages";
import { ToolNode, createBashExecutionTool, createCodeExecutionTool, fetchSessionFiles } from "@librechat/agents";

const baseUrl = process.env.LIBRECHAT_CODE_BASEURL;
const authHeaders = { Authorization: `Bearer ${process.env.TOKEN}` };
const uploaded = JSON.parse(process.env.UPLOADED);
const files = await fetchSessionFiles(baseUrl, uploaded.storage_session_id, { kind: "user", id: "u" }, authHeaders);
const sessions = new Map([["execute_code", { session_id: uploaded.storage_session_id, files }]]);
const tools = [createCodeExecutionTool({ authHeaders }), createBashExecutionTool({ authHeaders })];
const node = new ToolNode({ tools, sessions });

async function call(tool, args) {
  const message = new AIMessage({ content: "", tool_calls: [{ id: crypto.randomUUID(), name: tool.name, args }] });
  return (await node.invoke({ messages: [message] })).messages[0].content;
}

const [code, bash] = tools;
const seen = {
  total: await call(code, {
    lang: "py",
    code: "import sys\nn = sum(map(int, open('/mnt/data/sales.csv')))\nprint(n, sys.argv[1:])\nprint(n, file=open('total.txt', 'w'))",
    args: ["a b"],
  }),
  moved: await call(bash, { command: "cat total.txt; rm sales.csv; exit 3" }),
  left: sessions.get("execute_code").files,
  unknown: await call(code, { lang: "f90", code: "end" }),
};
const stateful = createBashExecutionTool({
  authHeaders, statefulSessions: true, executionProfile: "stateful", runtimeSessionHint: "chat",
});
await stateful.invoke({ command: "echo kept >note" });
seen.kept = await stateful.invoke({ command: "cat note" });
const slowed = createBashExecutionTool({ authHeaders: { "X-API-Key": process.env.SLOW_KEY } });
await fetch(`${baseUrl}/files/none`, { headers: { "X-API-Key": process.env.SLOW_KEY } });
seen.slowed = await slowed.invoke({ command: "true" }).catch((error) => error.message);
console.log(JSON.stringify(seen));
"""


async def test_its_tools_run_code_and_carry_files_from_call_to_call(chat_server, user):
    [uploaded] = user.upload({"sales.csv": b"20\n22\n"})
    with chat_server.new_key(requests_per_minute=1) as slow:
        printed = await third_party.run_node(
            PROGRAM,
            LIBRECHAT_CODE_BASEURL=f"{chat_server.url}/librechat",
            TOKEN=user.token,
            SLOW_KEY=slow.token,
            UPLOADED=json.dumps(uploaded),
        )
    seen = json.loads(printed.splitlines()[-1])
    assert seen["total"].startswith("stdout:\n42 ['a b']\n") and "1 persisted file" in seen["total"]
    assert seen["moved"] == "stdout:\n42\n\nstderr:\nExit code 3."
    [left] = seen["left"]
    assert (left["name"], user.download(left).text) == ("total.txt", "42\n")
    assert "was not run" in seen["unknown"] and "python" in seen["unknown"]
    assert seen["kept"] == "stdout:\nkept"
    assert "rate-limited. Retry after" in seen["slowed"]
