"""Ten times the sessions, history, output or file size, and what that costs."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.servers import ENDLESS, server
from tests.harness import Server

Work = Callable[[], object]

_SAMPLES = 3


def active_sessions(ours: Server, count: int) -> Work:
    """All run 20 cells at the same time."""
    sessions = [ours.client.session() for _ in range(count)]

    def converse(number: int) -> None:
        sessions[number].value(f"total = {number}")
        for step in range(1, 20):
            assert sessions[number].value("total += 1; total") == str(number + step)

    def work() -> None:
        with ThreadPoolExecutor(count) as clients:
            list(clients.map(converse, range(count)))

    return work


def history(ours: Server, cells: int) -> Work:
    """Writing it, listing it and exporting it."""
    session = ours.client.session(budget=ENDLESS)

    def work() -> None:
        for number in range(cells):
            session.value(f"x = {number}; x")
        for after in range(0, cells, 100):
            assert len(session.get("/versions", after=after, limit=100)["versions"]) == 100
        assert len(session.get("/notebook")["cells"]) == cells

    return work


def output(ours: Server, megabytes: int) -> Work:
    session = ours.client.session()
    return lambda: session.value(f"for _ in range({megabytes} * 10_000): print('x' * 99)")


def file(ours: Server, megabytes: int) -> Work:
    """Uploaded, read by a cell and downloaded."""
    session, piece = ours.client.session(), bytes(range(256)) * 4096
    path = f"{session.path}/files/big"

    def work() -> None:
        ours.client.put(path, content=(piece for _ in range(megabytes))).raise_for_status()
        assert session.value("len(open('big', 'rb').read()) >> 20") == str(megabytes)
        with ours.client.stream("GET", path) as reply:
            assert sum(map(len, reply.iter_bytes())) == megabytes << 20

    return work


def _cost(prepare: Callable[[Server, int], Work], size: int) -> tuple[float, int]:
    """Seconds, and the peak memory of a new server in MB."""
    with server() as ours:
        work = prepare(ours, size)
        began = time.perf_counter()
        work()
        return time.perf_counter() - began, int(ours.status("VmHWM")[0]) >> 10


def report() -> None:
    for prepare, size in ((active_sessions, 5), (history, 200), (output, 5), (file, 20)):
        samples = [(*_cost(prepare, size), *_cost(prepare, 10 * size)) for _ in range(_SAMPLES)]
        small_s, small_mb, large_s, large_mb = map(statistics.median, zip(*samples, strict=True))
        print(
            f"{prepare.__name__:16}{size:4} -> {10 * size:<5}"
            f"{small_s:6.2f} -> {large_s:5.2f} s ({large_s / small_s:4.1f} times)"
            f"{small_mb:6} -> {large_mb} MB",
            flush=True,
        )
