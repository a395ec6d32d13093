"""The limits of test_disasters.py, at sizes that emulation can bear, on a server that is starting.

Usage: limits.py DATA_DIRECTORY SERVER_PID
"""

import json
import sys
import time
import urllib.request
from pathlib import Path

DATA, PROCESS = Path(sys.argv[1]), Path("/proc", sys.argv[2])
URL = "http://127.0.0.1:8888"
FORKS = """
import errno, os, time
children = []
try:
    for _ in range(100):
        children.append(os.posix_spawn("/bin/sleep", ["sleep", "100"], {}))
except OSError as error:
    print(errno.errorcode[error.errno])
for pid in children:
    os.kill(pid, 9)
    os.waitpid(pid, 0)
"""


def call(method, path, **body):
    headers = {"Authorization": "Bearer a-key-for-tests", "Content-Type": "application/json"}
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(URL + path, data, headers, method=method)
    with urllib.request.urlopen(request, timeout=300) as reply:
        return json.loads(reply.read() or "null")


def finished(path, **body):
    work = call("POST", path, **body)
    while work["status"] in ("queued", "running"):
        kind = "runs" if path == "/v1/runs" else "executions"
        work = call("GET", f"/v1/{kind}/{work['id']}?wait_s=30")
    return work


def check(claim, holds, seen):
    print("ok  " if holds else "FAIL", claim, "" if holds else seen, flush=True)
    return holds


def await_server():
    for _ in range(300):
        try:
            return call("GET", "/healthz")
        except OSError:
            assert PROCESS.exists(), "the server has exited"
            time.sleep(1)
    raise TimeoutError("the server did not start")


def checks():
    await_server()
    claim = Path(json.loads((DATA / "cgroup.json").read_text())["memory"])
    print(f"sandboxes are beneath {claim}")
    yield "the server is not root", PROCESS.stat().st_uid != 0, PROCESS.stat()

    limits = {"memory_mb": 32, "processes": 4, "disk_mb": 8}
    session = call("POST", "/v1/sessions", limits=limits)["id"]
    path = f"/v1/sessions/{session}"

    def run(code, **fields):
        return finished("/v1/execute", code=code, session_id=session, **fields)

    ran = run("kept = 1\nwhile True: pass", timeout_s=1)
    yield (
        "an endless loop is interrupted",
        (ran["status"], ran["kernel_state"]) == ("timeout", "kept"),
        ran,
    )
    ran = run(FORKS)
    yield (
        "runaway forks get EAGAIN",
        (ran["stdout"], ran["kernel_state"]) == ("EAGAIN\n", "kept"),
        ran,
    )
    ran = run("open('/tmp/full', 'wb').write(bytes(9 << 20))")
    yield "a full disk is ENOSPC", "[Errno 28]" in ran["feedback"], ran

    call("PATCH", path, limits={"cpus": 0.25})
    ran = run("end = time.time() + 2\nwhile time.time() < end: pass")
    share = ran["cpu_ms"] / ran["duration_ms"]
    yield f"a loop that is allowed 0.25 CPUs gets {share:.2f}", 0.1 < share < 0.4, ran
    call("PATCH", path, limits={"cpus": 1})

    call("POST", f"{path}/hibernate")
    left = [child for child in claim.iterdir() if child.is_dir()]
    yield "hibernation removes the cgroup", not left, left
    ran = run("kept")
    yield "the session wakes with its variables", ran["result"] == "1", ran

    ran = run("hoard = b'x' * (600 << 20)")
    yield "a memory hog is stopped", ran["status"] == "out_of_memory", ran
    ran = run("kept")
    yield "the server and the session go on", ran["result"] == "1", ran

    ran = finished(
        "/v1/runs", language="python", code="b'x' * (600 << 20)", limits={"memory_mb": 32}
    )
    yield "a run's memory hog is stopped", ran["status"] == "out_of_memory", ran

    budget = call("GET", path)["budget"]
    call("PATCH", path, budget={"cpu_s": budget["cpu_s"] - budget["cpu_s_left"] + 2})
    run("os.posix_spawnp('timeout', ['timeout', '20', 'sha1sum', '/dev/zero'], os.environ)")
    for _ in range(30):
        if reason := call("GET", path)["end_reason"]:
            break
        time.sleep(1)
    yield "background work spends the CPU budget", reason == "cpu", reason


results = [check(*found) for found in checks()]
sys.exit(not all(results))
