"""What a trivial Python run costs, under the default jail profile and the shared one."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.report import percentile
from kernelgate.sandbox.cgroups import CgroupV1, CgroupV2
from tests.harness import Client, Server, eventually

PROFILES = ("default", "shared")
TRIVIAL = {"language": "python", "code": "print(6 * 7)"}
_ROUNDS = 100
_LOAD_S = 15
_PAUSE_S = 0.03
_RAMP_S = 3
_CORES = len(os.sched_getaffinity(0))


class Row(NamedTuple):
    work: str
    profile: str
    value: float
    unit: str
    target: str = ""


@contextlib.contextmanager
def server(profile: str) -> Iterator[Server]:
    """With a pool for runs alone: C++ has no kernel."""
    pool = {"pool__languages": ["cpp"], "pool__min": 1, "pool__max": 2 * _CORES}
    with tempfile.TemporaryDirectory() as directory:
        started = Server(directory, jail_profile=profile, log_level="debug", **pool)
        try:
            yield started.start()
        finally:
            started.stop()


def run(client: Client) -> tuple[float, float]:
    """The whole request and the program's own part of it, in milliseconds."""
    began = time.perf_counter()
    done = client.post("/v1/runs", json=TRIVIAL).json()
    taken = 1000 * (time.perf_counter() - began)
    assert done.get("stdout") == "42\n", done
    return taken, done["duration_ms"]


def cpu_seconds(ours: Server) -> tuple[float, float]:
    """Of the server, and of all its sandboxes, those that have ended too."""
    paths = ours.cgroup()
    cgroup = (CgroupV1 if "cpuacct" in paths else CgroupV2)(paths)
    return time.clock_gettime((~ours.process.pid << 3) | 2), cgroup.cpu_seconds()


def settle(ours: Server) -> None:
    """Until a sandbox waits, and none is being made or destroyed."""

    def quiet() -> bool:
        before = sum(cpu_seconds(ours))
        time.sleep(_PAUSE_S)
        return sum(cpu_seconds(ours)) - before < _PAUSE_S / 2

    def warm() -> bool:
        return 0 < ours.client.get("/healthz").json()["warm"]["runs"] == len(ours.sandboxes())

    eventually(lambda: warm() and quiet(), 120)


def warm_runs(ours: Server, profile: str, rounds: int) -> Iterator[Row]:
    times = []
    for _ in range(rounds):
        settle(ours)
        times.append(run(ours.client))
    claims = re.findall(r"claimed a sandbox for a run in ([\d.]+) ms", ours.log)[-rounds:]
    for work, values, target in (
        ("warm run, beyond the program's time", [whole - own for whole, own in times], "< 50"),
        ("warm run, in all", [whole for whole, _ in times], ""),
        ("pool claim", [*map(float, claims)], "< 3"),
    ):
        yield Row(f"{work}, p50", profile, percentile(values, 0.5), "ms")
        yield Row(f"{work}, p99", profile, percentile(values, 0.99), "ms", target)


def sustained(ours: Server, profile: str, seconds: float) -> Iterator[Row]:
    """The clients run on the same cores. Every replacement of a sandbox is counted."""

    def client(until: float) -> int:
        with Client(ours.url, ours.client.token) as own:
            count = 0
            while time.perf_counter() < until:
                run(own)
                count += 1
            return count

    def load(seconds: float) -> int:
        with ThreadPoolExecutor(2 * _CORES) as threads:
            return sum(threads.map(client, [time.perf_counter() + seconds] * 2 * _CORES))

    load(_RAMP_S)
    settle(ours)
    before, began = cpu_seconds(ours), time.perf_counter()
    count = load(seconds)
    rate = count / (time.perf_counter() - began) / _CORES
    settle(ours)
    yield Row("sustained runs", profile, rate, "/s/core", ">= 20")
    for part, then, now in zip(("server", "sandbox"), before, cpu_seconds(ours), strict=True):
        yield Row(f"CPU for a run, {part}", profile, 1000 * (now - then) / count, "ms")


def report() -> None:
    for profile in PROFILES:
        with server(profile) as ours:
            for _ in range(3):
                settle(ours)
                run(ours.client)
            for row in (*warm_runs(ours, profile, _ROUNDS), *sustained(ours, profile, _LOAD_S)):
                print(f"{profile:9}{row.work:42}{row.value:8.2f} {row.unit:9}{row.target}")
