import ast
import errno
import platform
from pathlib import Path

import pytest

from tests.harness import TOKEN

SYSCALLS = {
    "x86_64": {"mount": 165, "ptrace": 101, "reboot": 169, "init_module": 175, "finit_module": 313},
    "aarch64": {"mount": 40, "ptrace": 117, "reboot": 142, "init_module": 105, "finit_module": 273},
}[platform.machine()]


def test_the_guest_is_unprivileged_on_a_read_only_root(session):
    assert session.value("import os; os.getuid(), os.getcwd()") == "(1000, '/mnt/data')"
    for path in ("/usr/new", "/srv/new", "/opt/python/new"):
        assert session.run(f"open('{path}', 'w')")["error"]["name"] == "PermissionError", path
    assert session.run("os.setuid(0)")["error"]["name"] == "PermissionError"


def test_neither_the_server_nor_any_sandbox_process_is_root(server, session):
    session.run("1")
    assert "0" not in server.status("Uid") + server.status("Gid")
    assert server.status("CapEff") == ["0" * 16]
    owners = set()
    for pid in server.sandbox_pids():
        if (status := Path(f"/proc/{pid}/status")).exists():
            owners.update(status.read_text().split("Uid:")[1].split()[:4])
    assert owners == set(server.status("Uid"))


def test_the_seccomp_filter_denies_mount_ptrace_reboot_and_modules(session):
    code = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
[(libc.syscall(number, 0, 0, 0, 0, 0), ctypes.get_errno()) for number in {list(SYSCALLS.values())}]
"""
    assert ast.literal_eval(session.value(code)) == [(-1, errno.EPERM)] * len(SYSCALLS)


def test_host_files_and_the_servers_environment_are_not_there(server, session, tmp_path):
    (tmp_path / "host-file").write_text("x")
    paths = [str(tmp_path / "host-file"), str(server.data), __file__]
    assert session.value(f"import os; any(map(os.path.exists, {paths}))") == "False"
    seen = session.run("!cat /proc/*/environ /proc/*/cmdline /proc/mounts")["stdout"]
    assert "PATH=" in seen
    for secret in ("only-the-server-may-see-this", TOKEN, "KERNELGATE_", str(server.data)):
        assert secret not in seen


def test_sessions_share_no_variables_files_or_processes(client):
    first, second = client.session(), client.session()
    places = ["/mnt/data/mine", "/tmp/mine", "/dev/shm/mine"]
    first.run(f"import subprocess; secret = [open(p, 'w').close() for p in {places}]")
    first.run("sleeper = subprocess.Popen(['sleep', '4321'])")
    assert second.run("secret")["error"]["name"] == "NameError"
    assert second.value(f"import os; any(map(os.path.exists, {places}))") == "False"
    assert "4321" in first.run("!ps ax")["stdout"]
    assert "4321" not in second.run("!ps ax")["stdout"]


@pytest.mark.parametrize("junk", ["b'\\xff' * 64", "b'\\0\\0\\0\\6\\0\\1\\0\\0\\0\\2[]'"])
def test_garbage_on_the_relays_line_harms_only_that_session(client, junk):
    neighbour, session = client.session(), client.session()
    neighbour.run("kept = 1")
    code = (
        f"import os, time; os.write(os.open('/proc/1/fd/1', os.O_WRONLY), {junk}); time.sleep(30)"
    )
    ran = session.run(code)
    assert ran["status"] == "crashed", ran["feedback"]
    assert (session.value("2 + 2"), neighbour.value("kept")) == ("4", "1")
