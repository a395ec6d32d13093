"""The jail profile `shared`. Python's hash seed is a sandbox's own, so `hash` tells them apart."""

import contextlib
import json
import os
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually
from tests.runs import traces
from tests.runs.calls import accepted, finish, output, post, run
from tests.runs.programs import PROGRAMS

WHICH = "print(hash('a'))"


@pytest.fixture
def sharing(sharing_server):
    return sharing_server.client


@pytest.fixture(scope="module")
def apart(sharing_server):
    """A key of the same server whose policy names the default profile."""
    with sharing_server.new_key(jail_profile="default") as client:
        yield client


def in_one_sandbox(attempt):
    """A sandbox may be replaced at any time, and then the runs in it have proved nothing."""
    for _ in range(10):
        sandboxes, outcome = attempt()
        if len(set(sandboxes)) == 1:
            return outcome
    raise AssertionError("no sandbox was ever used again")


def test_nothing_that_a_run_leaves_reaches_the_next(sharing):
    def attempt():
        runs = [json.loads(output(sharing, c)) for c in (traces.LOOK, traces.LEAVE, traces.LOOK)]
        return [each["sandbox"] for each in runs], runs

    before, left, after = in_one_sandbox(attempt)
    assert after["seen"] == before["seen"] and after["seen"]["processes"] == [1, 2]
    assert [name for name, seen in left["seen"].items() if seen == before["seen"][name]] == []
    assert len({before["drawn"], left["drawn"], after["drawn"]}) == 3


def test_no_source_input_or_output_is_in_the_next_runs_memory(sharing):
    secret = uuid.uuid4().hex[:24]
    halves = [secret[:16], secret[16:].encode().hex()]

    def attempt():
        code = f"# {secret}\nprint(input())\n{traces.SEARCH_MEMORY}"
        first = output(sharing, code, stdin=secret, args=[*halves, secret]).split()[1:]
        second = output(sharing, traces.SEARCH_MEMORY, args=halves).split()
        return (first[0], second[0]), (first[1], second[1])

    assert in_one_sandbox(attempt) == ("True", "False")


def test_code_has_no_more_powers_than_in_a_sandbox_of_its_own(sharing, apart):
    shared, usual = (json.loads(output(client, traces.POWERS)) for client in (sharing, apart))
    assert "allowed" not in shared.pop("init")
    del usual["init"]
    assert shared == usual and "allowed" not in shared["denied"] and shared["denied"][1]
    status = shared["status"]
    assert status["Uid"] == status["Gid"] == ["1000"] * 4
    assert {int(status[name][0], 16) for name in status if name.startswith("Cap")} == {0}


def test_a_run_has_a_loopback_of_its_own(sharing):
    code = """
import socket, sys
print(socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) != 0)
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname())
"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert output(sharing, code, args=[str(listener.getsockname()[1])]) == "True\n"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    "code",
    [
        traces.INTERPRETER,
        "def broken(:",
        "import sys; sys.exit('why')",
        "def f(n): return f(n + 1)\nf(0)",
        "import os; os.kill(os.getpid(), 2); input()",
        "import os; print(1, end=''); os.abort()",
        "from multiprocessing import Pool; print(Pool(2).map(abs, [-1]))",
    ],
    ids=["state", "syntax", "exit", "recursion", "interrupt", "abort", "pool"],
)
def test_the_prestarted_interpreter_is_like_a_new_one(sharing, apart, code):
    shared, usual = (run(c, code, args=["-x", "é"], stdin="in") for c in (sharing, apart))
    for field in ("status", "exit_code", "stdout", "stderr", "message"):
        assert shared[field] == usual[field]


def test_every_language_runs_in_the_one_sandbox(sharing):
    def attempt():
        first = output(sharing, WHICH)
        for language, code in PROGRAMS.items():
            done = run(sharing, code, language, stdin="zoë", args=["echo", "3", "a b"])
            assert (done["exit_code"], done["stdout"], done["stderr"]) == (3, "a b|zoë", "aside\n")
        return (first, output(sharing, WHICH)), None

    in_one_sandbox(attempt)


def test_the_process_limit_is_the_same_and_replaces_the_sandbox(sharing, apart):
    before = output(sharing, WHICH)
    fields = {"args": ["processes", "40"], "limits": {"processes": 6}}
    shared, usual = (output(c, PROGRAMS["python"], **fields) for c in (sharing, apart))
    assert shared == usual
    assert output(sharing, WHICH) != before


@pytest.mark.parametrize(
    ("code", "limits", "status"),
    [
        ("import time; time.sleep(100)", {"timeout_s": 0.2}, "timeout"),
        (
            "import time; held = b'x' * (99 << 20); time.sleep(9)",
            {"memory_mb": 16},
            "out_of_memory",
        ),
        ("open('file', 'wb').write(bytes(65 << 20))", {}, "error"),
        ("print('x' * (2 << 20))", {}, "ok"),
    ],
    ids=["time", "memory", "disk", "output"],
)
def test_a_sandbox_that_met_a_limit_is_replaced(sharing, code, limits, status):
    before = output(sharing, WHICH)
    assert run(sharing, code, limits=limits)["status"] == status
    assert output(sharing, WHICH) != before


def test_a_process_that_the_supervisor_was_made_to_adopt_does_not_reach_the_next_run(sharing):
    code = """
import ctypes, os, time
clone, CLONE_PARENT = {"x86_64": 56, "aarch64": 220}[os.uname().machine], 0x8000
if ctypes.PyDLL(None).syscall(clone, CLONE_PARENT | 17, 0, 0, 0, 0) == 0:
    time.sleep(100)
"""
    fields = {"args": ["processes", "40"], "limits": {"processes": 6}}
    made = output(sharing, PROGRAMS["python"], **fields)
    output(sharing, code)
    assert output(sharing, PROGRAMS["python"], **fields) == made


def test_other_limits_and_a_failed_compilation_leave_it_working(sharing):
    assert run(sharing, "int main() { x; }", "cpp")["status"] == "compile_error"
    assert output(sharing, "import os; print(os.cpu_count())", limits={"cpus": 2}) == "2\n"
    assert output(sharing, "import os; print(os.listdir())") == "['main.py']\n"


def test_memory_that_one_run_used_is_not_granted_to_the_next(sharing):
    code = "import sys, time; held = b'x' * (int(sys.argv[1]) << 20); time.sleep(0.3)"
    assert output(sharing, code, args=["150"]) == ""
    assert run(sharing, code, args=["100"], limits={"memory_mb": 32})["status"] == "out_of_memory"


def test_a_session_is_jailed_as_by_default(sharing):
    code = "import ctypes, os; os.stat('/proc/1').st_uid, ctypes.CDLL(None).mount(0, 0, 0, 0, 0)"
    session = sharing.session()
    assert session.value(code) == "(1000, -1)"
    assert session.value("'relay' in open('/proc/1/cmdline').read()") == "True"
    sharing.purge_made()


def test_sandboxes_serve_one_key_for_so_many_runs_and_few_are_kept(own_server):
    server = own_server(runs__shared__max_runs=3, runs__shared__max_idle=2)
    keys = [server.new_key(jail_profile="shared") for _ in range(2)]
    seen = [[output(key, WHICH) for key in keys] for _ in range(4)]
    ours, theirs = zip(*seen, strict=True)
    assert not set(ours) & set(theirs)
    assert len(set(ours)) > 1 and len({*ours, *theirs}) < 8

    code = f"import time; time.sleep(1); {WHICH}"
    started = [accepted(post(keys[0], code, wait_s=0)) for _ in range(3)]
    assert not {finish(keys[0], each)["stdout"] for each in started} & set(theirs)
    eventually(lambda: len(server.sandboxes()) <= 2)
    assert server.stop() == 0 and "Traceback" not in server.log


def test_kept_sandboxes_expire_and_give_way(own_server):
    server = own_server(jail_profile="shared", runs__shared__idle_s=0.5, max_sandboxes=1)
    output(server.client, WHICH)
    eventually(lambda: not server.sandboxes())
    client = server.restart(runs__shared__idle_s=3600).client
    output(client, WHICH)
    assert client.session().value("6 * 7") == "42"


def test_it_works_without_a_prestarted_interpreter(own_server, tmp_path_factory):
    kernelspecs = tmp_path_factory.mktemp("kernelspecs")
    for name, command in {"python": "python3", "absent": "no-such-runtime"}.items():
        (kernelspecs / name).mkdir()
        (kernelspecs / name / "language.toml").write_text(f'extension = ".{name}"')
        recipe = f'source = "main"\n[program]\ncommand = ["{command}", "{{source}}"]'
        (kernelspecs / name / "run.toml").write_text(recipe)
    kernelspecs.chmod(0o755)
    server = own_server(jail_profile="shared", kernelspecs=kernelspecs)
    assert output(server.client, WHICH) != output(server.client, WHICH)
    assert post(server.client, "", "absent", wait_s=40).status_code == 503
    assert "cannot start no-such-runtime" in server.log


def test_a_spare_waits_for_a_key_and_a_dead_sandbox_is_not_used(own_server):
    bounds = {"pool__languages": ["cpp"], "pool__min": 1, "pool__max": 1}
    server = own_server(jail_profile="shared", **bounds)
    eventually(lambda: server.client.get("/healthz").json()["warm"]["runs"] == 1, 90)
    first = output(server.client, WHICH)
    eventually(lambda: server.client.get("/healthz").json()["warm"]["runs"] == 2, 90)
    assert output(server.new_key(), WHICH) != first
    doomed = server.sandboxes()

    def killed():
        # Repeated, since the next spare may have its cgroup before it has a process.
        for pid in server.sandbox_pids(doomed):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not doomed & server.sandboxes()

    eventually(killed)
    assert output(server.client, WHICH) != first


def test_many_runs_at_once_each_get_their_own_input_and_disk(sharing):
    code = "import os; print(input(), os.listdir('/tmp')); open('/tmp/mine', 'w')"
    with ThreadPoolExecutor(6) as threads:
        printed = [*threads.map(lambda n: output(sharing, code, stdin=str(n)), range(60))]
    assert printed == [f"{n} ['home']\n" for n in range(60)]
