"""What a server can store since the second release. All of it belongs to the admin key."""

import json
from types import SimpleNamespace

from tests.gateway.e2b.test_access import Client as E2B
from tests.gateway.e2b.test_access import enveloped
from tests.gateway.e2b.test_access import inside as e2b_inside
from tests.gateway.librechat.calls import User
from tests.upgrade.stored import UPLOAD

SECRETS = "tok-8f31c2-present", "tok-77aa01-removed"
COMMAND_KEY = "pw-9931-cm"
WAITER = {
    "command": "echo before; until [ -e go ]; do sleep 0.1; done; echo after",
    "background": True,
    "idempotency_key": "waiter",
}
NOTE = {
    "command": "echo noted with ${#API_KEY} >> log",
    "env": {"API_KEY": COMMAND_KEY},
    "idempotency_key": "note",
    "wait_s": 40,
}


def fill(server):
    more = SimpleNamespace()
    _chunked_file(more, server.client)
    _secrets_shared_files_and_commands(more, server.client)
    _e2b_sandbox(more, server)
    with User(server, server.client.token) as user:
        (more.upload,) = user.upload({"in.bin": UPLOAD})
        (more.made,) = user.run("echo made > out.txt")["files"]
    return more


def _chunked_file(more, client):
    session = more.chunked = client.session()
    client.put(f"{session.path}/files/table.bin", content=UPLOAD).raise_for_status()
    edit = "with open('table.bin', 'r+b') as f: f.seek(1 << 20); f.write(b'edited')"
    more.contents = {
        session.run("pass", checkpoint=True)["version"]: UPLOAD,
        session.run(edit, checkpoint=True)["version"]: (
            UPLOAD[: 1 << 20] + b"edited" + UPLOAD[(1 << 20) + 6 :]
        ),
    }
    session.do("hibernate")


def _secrets_shared_files_and_commands(more, client):
    secrets = dict(zip(("TOKEN", "OLD"), SECRETS, strict=True))
    session = more.busy = client.session(env={"REGION": "north"}, secrets=secrets)
    session.value("import os; removed = os.environ['OLD']")
    client.patch(session.path, json={"secrets": {"OLD": None}}).raise_for_status()
    more.note = session.do("commands", **NOTE)
    more.replayed = client.session(undo="off")
    more.replayed.do("commands", **NOTE)
    more.replayed.do("commands", command="rm log", wait_s=40)
    more.waiter = session.post("commands", **WAITER).raise_for_status().json()
    more.partner = client.session(share_files_with=session.id)
    session.value("open('shared.txt', 'w').write('from the first')")


def _e2b_sandbox(more, server):
    control = e2b_control(server)
    wanted = {"timeout": 600, "metadata": {"owner": "alice"}, "envVars": {"MODE": "test"}}
    more.sandbox = control.post("/v2/sandboxes", json=wanted).raise_for_status().json()
    inside, path = e2b_inside(server, more.sandbox), f"/sandboxes/{more.sandbox['sandboxID']}"
    count = "import os; n = len(os.environ['API_KEY']); print(n)"
    assert e2b_printed(inside, count, env_vars={"API_KEY": "pw-4410-cl"}) == "10\n"
    inside.post("/files", params={"path": "a.txt"}, content="written").raise_for_status()
    sleeper = {"process": {"cmd": "sleep", "args": ["9000"]}, "tag": "sleeper"}
    with inside.stream("POST", "/process.Process/Start", content=enveloped(sleeper)) as events:
        assert b'"pid"' in next(events.iter_bytes())
    control.post(f"{path}/snapshots", json={"name": "kept"}).raise_for_status()
    control.post(f"{path}/pause").raise_for_status()


def e2b_control(server):
    return E2B(server, **{"X-API-Key": server.client.token})


def e2b_printed(inside, code, **fields):
    reply = inside.post("/execute", json={"code": code, **fields}).raise_for_status()
    lines = map(json.loads, reply.text.splitlines())
    return "".join(line["text"] for line in lines if line["type"] == "stdout")
