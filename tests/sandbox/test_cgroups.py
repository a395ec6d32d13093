from kernelgate.sandbox.cgroups import CgroupV1, CgroupV2


def test_v2_figures_come_from_their_own_rows(tmp_path):
    """The other tests cover only the version that the host has."""
    files = {
        "cpu.stat": "usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\n",
        "memory.stat": "anon 4096\nfile 90000\nshmem 8192\nanon_thp 7\nshmem_thp 9\n",
        "memory.events": "low 0\nhigh 0\nmax 31\noom 2\noom_kill 1\noom_group_kill 0\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    cgroup = CgroupV2.at(tmp_path)
    assert (cgroup.cpu_seconds(), cgroup.memory_bytes(), cgroup.oom_kills()) == (2.5, 12288, 1)
    assert cgroup.memory_refusals() == 31
    assert cgroup.ran_out_at_own_limit()
    (tmp_path / "memory.events").write_text("max 31\noom 0\noom_kill 1\n")
    assert not cgroup.ran_out_at_own_limit()


def test_v1_counts_refusals_at_the_limit_with_swap_too(tmp_path):
    (tmp_path / "memory.failcnt").write_text("2\n")
    (tmp_path / "memory.memsw.failcnt").write_text("1655020\n")
    assert CgroupV1({"memory": tmp_path}).memory_refusals() == 1655022
