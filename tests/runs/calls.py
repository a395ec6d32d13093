"""The calls that the tests of runs share."""

from tests.harness import UNFINISHED, eventually

PATIENT = {"timeout_s": 120}
"""No test of anything but the time limit may meet it on a busy machine."""
WAITING = "import time; print('began'); time.sleep(100)"


def post(client, code, language="python", **fields):
    fields["limits"] = {**PATIENT, **fields.get("limits", {})}
    return client.post("/v1/runs", json={"language": language, "code": code, **fields})


def accepted(reply):
    assert reply.status_code in (200, 202), reply.text
    return reply.json()


def finish(client, run):
    while run["status"] in UNFINISHED:
        run = accepted(client.get(f"/v1/runs/{run['id']}", params={"wait_s": 30}))
    return run


def run(client, code, language="python", **fields):
    return finish(client, accepted(post(client, code, language, **fields)))


def output(client, code, language="python", **fields):
    done = run(client, code, language, **fields)
    assert done["status"] == "ok", done
    return done["stdout"]


def begin(client, code=WAITING, **fields):
    """Returns once the program has printed something."""
    path = f"/v1/runs/{accepted(post(client, code, wait_s=0, **fields))['id']}"
    return eventually(lambda: (now := client.get(path).json())["stdout"] and now, 90)
