import os
from pathlib import Path

import pytest

from kernelgate.errors import HostError
from kernelgate.sandbox import delegation
from kernelgate.sandbox.cgroups import CgroupV2
from kernelgate.sandbox.delegation import locate


def mount(root, point, kind, options):
    return f"30 25 0:26 {root} {point} rw,nosuid shared:9 - {kind} cgroup rw,{options}\n"


def test_a_login_session_on_v2():
    found = locate(
        "0::/user.slice/s-3.scope\n", mount("/", "/sys/fs/cgroup", "cgroup2", "nsdelegate")
    )
    assert (found.version, found.directories) == (2, [Path("/sys/fs/cgroup/user.slice/s-3.scope")])


def test_a_container_on_v1_with_joined_controllers_and_an_empty_v2_beside_them():
    controllers = ("memory", "pids", "cpu,cpuacct")
    membership = "".join(f"1:{name}:/docker/a\n" for name in controllers) + "0::/\n"
    mounts = "".join(mount("/docker/a", f"/cg/{name}", "cgroup", name) for name in controllers)
    found = locate(membership, mounts + mount("/", "/cg/unified", "cgroup2", ""))
    assert (found.version, found.directories) == (1, [Path("/cg", name) for name in controllers])


def test_a_host_without_the_controllers_is_refused():
    with pytest.raises(HostError, match="memory, pids and cpu"):
        locate("1:memory:/\n", mount("/", "/cg/memory", "cgroup", "memory"))


@pytest.fixture
def acquire_in(tmp_path, monkeypatch):
    """Plain files stand in for a v2 tree. scripts/test-cgroup-v2 tries the real one."""
    monkeypatch.setattr(delegation.shutil, "which", lambda _: None)
    monkeypatch.setattr(delegation, "_FIRST_PROCESS_NAME", tmp_path / "comm")
    (tmp_path / "cgroup.procs").touch()

    def acquire(path, *others, first_process="sh"):
        (tmp_path / "comm").write_text(f"{first_process}\n")
        path.mkdir(exist_ok=True)
        (path / "cgroup.type").write_text("domain")
        (path / "cgroup.controllers").write_text("cpu memory pids")
        (path / "cgroup.procs").write_text(" ".join(map(str, (*others, os.getpid()))))
        monkeypatch.setattr(delegation, "own", lambda: CgroupV2.at(path))
        return delegation.acquire(os.geteuid(), os.getegid()).directories

    return acquire


def test_every_command_in_a_pod_gets_the_same_cgroup(acquire_in, tmp_path):
    pod = tmp_path / "pod"
    assert acquire_in(pod, 1) == [pod / "kernelgate"]
    assert (pod / "init/cgroup.procs").read_text() == "1"
    (pod / "cgroup.procs").write_text("")
    assert acquire_in(pod / "init", 1) == [pod / "kernelgate"]


def test_the_other_processes_of_a_login_session_are_not_moved(acquire_in, tmp_path):
    with pytest.raises(HostError, match="not ours alone"):
        acquire_in(tmp_path / "session.scope", os.getpid() + 1)
    assert not (tmp_path / "session.scope/init").exists()


def test_a_shell_in_the_cgroup_of_systemd_asks_it_for_a_scope_and_does_not_move_it(
    acquire_in, tmp_path, monkeypatch
):
    def execve(program, words, env):
        raise SystemExit(words)

    monkeypatch.setattr(delegation.shutil, "which", lambda _: "/bin/true")
    monkeypatch.setattr(delegation.os, "execve", execve)
    with pytest.raises(SystemExit, match="--scope"):
        acquire_in(tmp_path / "init.scope", 1, first_process="systemd")
    assert not [path for path in (tmp_path / "init.scope").iterdir() if path.is_dir()]
