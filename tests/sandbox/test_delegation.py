from pathlib import Path

import pytest

from kernelgate.errors import HostError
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
