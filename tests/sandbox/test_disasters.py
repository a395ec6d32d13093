"""Each disaster runs on the real jail while a neighbouring session is kept answering."""

import itertools
import socket
import threading

import pytest

from tests.harness import Client, eventually


@pytest.fixture(autouse=True)
def neighbour(server):
    with Client(server.url, server.client.token) as client:
        session = client.session(budget={"iterations": 10_000})
        session.run("count = 0")
        answers, stop = [], threading.Event()

        def keep_asking():
            while not stop.wait(0.1):
                answers.append(session.run("count += 1; count")["result"])

        thread = threading.Thread(target=keep_asking)
        thread.start()
        yield
        before = len(answers)
        eventually(lambda: len(answers) > before)
        stop.set()
        thread.join()
        client.purge_made()
    assert answers == [str(n) for n in itertools.islice(itertools.count(1), len(answers))]


def as_root(session, code, **fields):
    """Runs a Python program as root."""
    return session.do("commands", command="python3 -", stdin=code, user="root", wait_s=60, **fields)


def test_an_endless_loop_is_interrupted_and_keeps_its_variables(session):
    ran = session.run("turns = 0\nwhile True: turns += 1", timeout_s=2)
    assert (ran["status"], ran["kernel_state"], ran["error"]["line"]) == ("timeout", "kept", 2)
    deaf = "import signal\nsignal.pthread_sigmask(0, signal.valid_signals())\nwhile True: pass"
    ran = as_root(session, deaf, timeout_s=1)
    assert (ran["status"], ran["kernel_state"]) == ("timeout", "kept")
    assert session.value("turns > 0") == "True"


def test_a_loop_that_ignores_the_interrupt_is_killed(session):
    session.run("before = 1", checkpoint=True)
    code = (
        "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nafter = 2\nwhile True: pass"
    )
    ran = session.run(code, timeout_s=2)
    assert (ran["status"], ran["kernel_state"]) == ("timeout", "restored")
    assert "killed" in ran["state_change"]["cause"]
    assert session.value("before, 'after' in dir()") == "(1, False)"


def test_runaway_forks_get_eagain_and_the_session_lives(client):
    session = client.session(limits={"processes": 16})
    code = """
import errno, os, time
children = []
try:
    for _ in range(1000):
        if (pid := os.fork()) == 0:
            time.sleep(100)
            os._exit(0)
        children.append(pid)
except OSError as error:
    print(errno.errorcode[error.errno])
for pid in children:
    os.kill(pid, 9)
    os.waitpid(pid, 0)
"""
    ran = session.run(code)
    assert (ran["stdout"], ran["kernel_state"]) == ("EAGAIN\n", "kept")
    assert 16 <= int(session.value("len(children)")) <= 16 + 16
    stopped, count = as_root(session, f"{code}print(len(children))")["stdout"].split()
    assert stopped == "EAGAIN" and int(count) <= 16 + 17


def test_root_that_forks_as_many_users_ends_only_its_own_sandbox(client):
    session = client.session(limits={"processes": 4, "memory_mb": 128})
    session.run("kept = 1", checkpoint=True)
    code = """
import contextlib, os, time
for uid in range(2000, 2600):
    os.setresuid(uid, 0, 0)
    with contextlib.suppress(BlockingIOError):
        if os.fork() == 0:
            time.sleep(100)
            os._exit(0)
"""
    assert as_root(session, code, timeout_s=30)["status"] in ("crashed", "out_of_memory")
    assert session.value("kept") == "1"


@pytest.mark.parametrize(
    "hog",
    [
        "hoard = [b'x' * (8 << 20) for _ in range(250)]",
        "hoard = b'x' * (2000 << 20)",
        "import subprocess; subprocess.run(['python3', '-c', 'b\"x\" * (2000 << 20)'])",
        "hoard = b'x' * (400 << 20)",
        "!sudo python3 -c 'import time; hoard = b\"x\" * (400 << 20); time.sleep(30)'",
    ],
)
def test_a_memory_hog_is_stopped_and_the_next_cell_runs(client, hog):
    session = client.session(limits={"memory_mb": 128, "disk_mb": 256})
    assert session.value("fits = b'x' * (120 << 20); del fits; 1") == "1"
    ran = session.run(hog)
    assert ran["status"] == "out_of_memory" and ran["kernel_state"] != "kept"
    assert session.value("2 + 2") == "4"


def test_a_full_disk_is_enospc_and_is_not_taken_for_memory(client):
    session = client.session(limits={"memory_mb": 32, "disk_mb": 256})
    for path in ("/mnt/data/full", "/tmp/full"):
        ran = session.run(
            f"with open('{path}', 'wb') as f:\n  for _ in range(300): f.write(b'x' * 2**20)"
        )
        assert ran["status"] == "error" and "[Errno 28]" in ran["error"]["message"]
        assert session.value(f"import os; os.path.getsize('{path}') >> 20") in ("255", "256")
        session.run(f"os.remove('{path}')")


def test_all_that_root_writes_is_bounded(client):
    session = client.session(limits={"disk_mb": 8})
    code = """
import errno, os
for folder in ("/usr", "/var/tmp", "/mnt/data", "/run", "/tmp", "/dev", "/dev/shm"):
    try:
        with open(f"{folder}/full", "wb", buffering=0) as file:
            for _ in range(100):
                file.write(bytes(1 << 20))
    except OSError as error:
        print(folder, errno.errorcode[error.errno], os.path.getsize(f"{folder}/full") >> 20)
"""
    ran = as_root(session, code)
    found = {line.split()[0]: line.split()[1:] for line in ran["stdout"].splitlines()}
    # The system shares its room with /mnt/data, and /run with /tmp.
    most_mb = {"/usr": 8, "/run": 8, "/dev/shm": 64}
    assert len(found) == 7, ran["feedback"]
    for folder, (error, size_mb) in found.items():
        assert error == "ENOSPC" and int(size_mb) <= most_mb.get(folder, 0), folder


def test_a_listener_on_the_host_cannot_be_reached(session):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        ran = session.run(f"import socket; socket.create_connection({address}, 5)")
        assert ran["error"]["name"] == "ConnectionRefusedError"
        assert session.value("[name for _, name in socket.if_nameindex()]") == "['lo']"
        ran = as_root(session, f"import socket; socket.create_connection({address}, 5)")
        assert "ConnectionRefusedError" in ran["stderr"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_background_work_counts_against_the_cpu_budget(client):
    session = client.session(budget={"cpu_s": 2})
    spin = (
        "import subprocess; spinner = subprocess.Popen(['timeout', '90', 'sha1sum', '/dev/zero'])"
    )
    assert session.run(spin)["status"] == "ok"
    assert eventually(lambda: session.get()["end_reason"], 90) == "cpu"


def test_cpus_bound_what_a_cell_gets(client):
    session = client.session(limits={"cpus": 0.25})
    ran = session.run("import time\nend = time.time() + 2\nwhile time.time() < end: pass")
    assert 0 < ran["cpu_ms"] < 0.4 * ran["duration_ms"]
