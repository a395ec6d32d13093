"""What a run, a cell and a session cost each part of a cluster, in CPU time and stored bytes."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.servers import ENDLESS, server
from tests.cluster.engines import query
from tests.cluster.fleet import Cluster
from tests.runs import calls

_IDLE_S = 6


def _cpu_s(pid: int, *, ended_children: bool = False) -> float:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return 0
    return sum(map(int, fields[11 : 15 if ended_children else 13])) / os.sysconf("SC_CLK_TCK")


def _counters(cluster: Cluster) -> dict[str, float]:
    postgres, redis = (engine.process.pid for engine in cluster.engines)
    backends = Path(f"/proc/{postgres}/task/{postgres}/children").read_text().split()
    postgres_s = sum(_cpu_s(int(pid)) for pid in backends) + _cpu_s(postgres, ended_children=True)
    group = cluster.cgroup()
    if "cpuacct" in group:
        sandboxes_s = int((group["cpuacct"] / "cpuacct.usage").read_text()) / 1e9
    else:
        sandboxes_s = int((group["cpu"] / "cpu.stat").read_text().split()[1]) / 1e6
    stored = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"
    [(size, logged)] = query(cluster.settings["database_url"], stored)
    return {
        "gateway ms": 1000 * _cpu_s(cluster.process.pid),
        "worker ms": 1000 * _cpu_s(cluster.worker.process.pid),
        "sandbox ms": 1000 * sandboxes_s,
        "postgres ms": 1000 * postgres_s,
        "redis ms": 1000 * _cpu_s(redis),
        "rows KB": size / 1024,
        "WAL KB": float(logged) / 1024,
    }


def _show(cluster: Cluster, name: str, count: int, work: Callable[[int], object]) -> None:
    before = _counters(cluster)
    with ThreadPoolExecutor(2) as clients:
        list(clients.map(work, range(count)))
    after = _counters(cluster)
    print(f"{name:16}" + "".join(f"{(after[k] - before[k]) / count:12.1f}" for k in after))


def main() -> None:
    with server(Cluster) as cluster:
        assert isinstance(cluster, Cluster)
        client = cluster.client
        shared = cluster.new_key(jail_profile="shared", requests_per_minute=10**6)
        for warming in (client, shared):
            calls.output(warming, "print(1)")
        # Until the templates are built.
        time.sleep(15)
        print(f"{'':16}" + "".join(f"{name:>12}" for name in _counters(cluster)))
        _show(cluster, "idle second", _IDLE_S, lambda n: n % 2 or time.sleep(2))
        _show(cluster, "run, default", 40, lambda _: calls.output(client, "print(1)"))
        _show(cluster, "run, shared", 200, lambda _: calls.output(shared, "print(1)"))
        sessions = [client.session(budget=ENDLESS) for _ in range(2)]
        _show(cluster, "cell", 200, lambda n: sessions[n % 2].value("6 * 7"))
        _show(cluster, "session", 10, lambda _: client.session().do("hibernate"))


if __name__ == "__main__":
    main()
