"""A key's total memory."""

from kernelgate.accounts.memory import MemoryUse
from kernelgate.accounts.memory_cap import excess
from tests.harness import UNFINISHED, eventually, over_quota, refusal

TAKE = "x = b'x' * ({} << 20)"
HOLD = "; import time; print('.', flush=True); time.sleep(600)"


def listed(server, key):
    header, *rows = server.admin("sessions", "list", "--key", key.name).splitlines()
    assert header.endswith("\tmemory_mb")
    return {row.split("\t")[0]: int(row.split("\t")[-1]) for row in rows}


def test_the_longest_idle_go_first_and_work_only_if_that_is_not_enough():
    old, recent = MemoryUse("k", "old", 100, 1), MemoryUse("k", "recent", 100, 2)
    cell, run = MemoryUse("k", "busy", 200, None), MemoryUse("k", None, 300, None)
    holdings = [cell, recent, run, old]
    assert excess(holdings, 700) == ([], [])
    assert excess(holdings, 600) == ([old], [])
    assert excess(holdings, 500) == ([old, recent], [])
    assert excess(holdings, 499) == ([old, recent], [run])


def test_idle_sessions_make_room_and_the_largest_work_is_stopped(server, new_key):
    key = new_key(memory_mb=400)
    too_large = key.post("/v1/sessions", json={"limits": {"memory_mb": 401}})
    assert refusal(too_large, 422, "invalid_field")["field"] == "limits.memory_mb"

    first = key.session()
    first.value(TAKE.format(160))
    fork = first.fork()
    eventually(lambda: first.get()["state"] == "hibernated")
    memory_mb = eventually(lambda: (now := listed(server, key))[first.id] == 0 and now)
    assert 160 < memory_mb[fork.id] < 400
    [line] = (line for line in server.admin("keys", "list").splitlines() if key.name in line)
    assert 160 < int(line.split("\t")[-1].removesuffix(" MB in memory")) < 400
    assert first.value("len(x) >> 20") == "160"
    eventually(lambda: fork.get()["state"] == "hibernated")

    cell = first.start(HOLD[2:])
    # The run grows, and must already be the larger when the total passes the cap.
    server.admin("keys", "policy", key.name, "--set=memory_mb=700")
    request = {"code": TAKE.format(550) + HOLD, "limits": {"memory_mb": 700, "timeout_s": 30}}
    path = f"/v1/runs/{key.post('/v1/runs', json=request).json()['id']}"
    run = eventually(lambda: (now := key.get(path).json())["status"] not in UNFINISHED and now)
    assert run["status"] == "out_of_memory" and "its 700 megabytes" in run["message"]
    assert key.get(f"/v1/executions/{cell['id']}").json()["status"] == "running"

    server.admin(
        "keys", "policy", key.name, f"--set=memory_mb={listed(server, key)[first.id] + 32}"
    )
    for reply in (fork.submit("1"), key.post("/v1/runs", json={"code": ""}), fork.post("fork")):
        over_quota(reply, "memory_mb")
    server.admin("keys", "policy", key.name, "--set=memory_mb=128")
    stopped = key.finish(cell)
    assert stopped["status"] == "out_of_memory" and "128 megabytes" in stopped["error"]["message"]
