"""The variables that are passed to one command or cell arrive, and are never kept in the clear."""

import json
import uuid

import pytest

from kernelgate.schemas.environment import MAX_SECRET_BYTES, is_credential
from tests.gateway.e2b.test_access import Client as E2B
from tests.gateway.e2b.test_access import enveloped, inside
from tests.harness import Session

MARK = "[redacted]"


def new_values(*names):
    return {name: f"pw-{uuid.uuid4().hex}" for name in names}


def everything_kept(server, session):
    """The log, every table, and all that `/v1` tells of the session."""
    server.admin("backup", backup := server.data.parent / uuid.uuid4().hex)
    tails = ["", "/notebook", *(f"/versions/{each['version']}" for each in session.versions())]
    told = json.dumps([*map(session.get, tails)])
    return server.log + told + (backup / "kernelgate.db").read_text("latin-1")


@pytest.mark.parametrize(
    "name", ["API_KEY", "OPENAI_API_KEY", "AWS_SECRET_ACCESS_KEY", "hf_token", "PGPASSWORD"]
)
def test_a_credential_is_known_by_its_name(name):
    assert is_credential(name, "pw-9931") and not is_credential(name, "none")


@pytest.mark.parametrize("name", ["SORT_KEY", "MAX_TOKENS", "TOKEN_FILE", "PWD", "SECRET_NAME"])
def test_other_variables_are_not_taken_for_credentials(name):
    assert not is_credential(name, "a plain value")


def test_a_commands_env_reaches_its_replay_in_a_fork_and_nothing_that_is_kept(server, client):
    session, env = client.session(undo="off"), new_values("API_KEY", "DATABASE_URL")
    request = {"command": "echo $API_KEY; echo $API_KEY $DATABASE_URL >used", "env": env}
    first = session.do("commands", **request, idempotency_key="once", wait_s=60)
    assert first["stdout"] == f"{MARK}\n"
    assert session.do("commands", **request, idempotency_key="once")["id"] == first["id"]
    assert session.run("print(open('used').read().split()[0])\n!rm used")["stdout"] == f"{MARK}\n"

    # A background command does not wait for the cell that is running.
    running = session.start("import time; print('.', flush=True); time.sleep(600)")
    env |= (late := new_values("GH_TOKEN"))
    beside = session.do("commands", command="echo $GH_TOKEN", env=late, background=True, wait_s=60)
    assert beside["stdout"] == f"{MARK:*<35}\n"
    session.do("interrupt")
    client.finish(running)

    fork = session.fork().fork(version=1, replay=True)
    assert client.get(f"{fork.path}/files/used").text.split() == [*env.values()][:2]
    kept = everything_kept(server, session)
    assert "DATABASE_URL" in kept and not [value for value in env.values() if value in kept]


def test_a_new_credential_for_each_command_never_fills_the_session(client):
    session = client.session(undo="off")
    for _ in range(4):
        env = new_values(*(f"N{number}_TOKEN" for number in range(7)))
        env = {name: (value * 300)[:MAX_SECRET_BYTES] for name, value in env.items()}
        ran = session.do("commands", command="echo $N0_TOKEN", env=env, wait_s=60)
        assert ran["stdout"] == f"{MARK}\n"
    client.patch(session.path, json={"secrets": new_values("OWN")}).raise_for_status()


def test_keys_that_are_passed_through_e2b_arrive_and_are_in_nothing_that_is_kept(server, client):
    values = new_values("SANDBOX_TOKEN", "CELL_TOKEN", "CELL_URL", "COMMAND_TOKEN")

    def only(prefix):
        return {name: value for name, value in values.items() if name.startswith(prefix)}

    control = E2B(server, **{"X-API-Key": client.token})
    made = control.post("/v2/sandboxes", json={"envVars": {"A": "a", **only("SANDBOX")}}).json()
    sandbox, session = inside(server, made), Session(client, made["sandboxID"])
    client.patch(session.path, json={"undo": "off"})
    code = "import os; got = dict(os.environ); print(got['SANDBOX_TOKEN'], got['CELL_TOKEN'])"
    printed = sandbox.post("/execute", json={"code": code, "env_vars": only("CELL")}).text
    assert f"{MARK} {MARK}" in printed
    session.value("del got")
    assert session.do("rollback", version=1, replay=True)["replayed"] == [1]
    assert session.value("got['CELL_URL'][::-1]") == repr(values["CELL_URL"][::-1])

    context = sandbox.post("/contexts", json={}).json()
    client.made.append(context["id"])
    code = "import os; print(os.environ['A'], len(os.environ['SANDBOX_TOKEN']))"
    assert "a 35" in sandbox.post("/execute", json={"code": code, "context_id": context["id"]}).text

    sleeper = {"process": {"cmd": "sleep", "args": ["600"], "envs": {"B": "b", **only("COMMAND")}}}
    with sandbox.stream("POST", "/process.Process/Start", content=enveloped(sleeper)) as events:
        assert b'"pid"' in next(events.iter_bytes())
    (listed,) = sandbox.post("/process.Process/List", json={}).json()["processes"]
    assert listed["config"]["envs"] == {"B": "b", "COMMAND_TOKEN": MARK}
    kept = everything_kept(server, session)
    assert not [value for value in values.values() if value in kept]
