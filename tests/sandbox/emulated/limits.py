"""The limits of test_disasters.py, at sizes that emulation can bear, on a server that is starting.

Usage: limits.py DATA_DIRECTORY SERVER_PID
"""

import itertools
import json
import os
import signal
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
    yield "a memory hog is stopped by its own limit", error_of(ran) == "OutOfMemory", ran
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


def error_of(execution):
    return (execution["error"] or {}).get("name")


def checks_under_pressure():
    """The server has 500 MB, which is less than a session's limit."""
    idle, growing = (call("POST", "/v1/sessions", undo="off")["id"] for _ in range(2))

    def run(session, code):
        return finished("/v1/execute", code=code, session_id=session, timeout_s=600)

    run(idle, "x = b'x' * (100 << 20)")
    ran = run(growing, "x = b'x' * (310 << 20)")
    state = call("GET", f"/v1/sessions/{idle}")["state"]
    holds = (ran["status"], state) == ("ok", "hibernated")
    yield "an idle session hibernates for a cell that grows", holds, (ran, state)
    ran = run(growing, "y = b'y' * (400 << 20)")
    yield "the server stops a cell that outgrows it", "ran short" in ran["feedback"], ran

    code = "import time; print(flush=True); time.sleep(2); y = b'y' * (700 << 20)"
    run(growing, "1")
    ran = call("POST", "/v1/execute", code=code, session_id=growing, timeout_s=600, wait_s=1)
    events = Path(json.loads((DATA / "cgroup.json").read_text())["memory"], "memory.events")
    kills = events.read_text().partition("oom_kill")[2]
    os.kill(int(PROCESS.name), signal.SIGSTOP)
    for _ in range(120):
        if events.read_text().partition("oom_kill")[2] == kills:
            time.sleep(0.5)
    os.kill(int(PROCESS.name), signal.SIGCONT)
    ran = call("GET", f"/v1/executions/{ran['id']}?wait_s=30")
    yield "a kill by Linux names the server's memory", error_of(ran) == "ServerOutOfMemory", ran
    ran = run(idle, "len(x) >> 20")
    yield "the idle session has its variables", ran["result"] == "100", ran


results = [check(*found) for found in itertools.chain(checks(), checks_under_pressure())]
sys.exit(not all(results))
