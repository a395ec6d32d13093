"""Time to a new or waking session's first result, beside Kernel Gateway's, and checkpoint sizes.

The contenders take turns, so that a noisy machine disturbs them alike.
"""

import argparse
import collections
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.kernel_gateway import KernelGateway
from tests.harness import Server, eventually

TRIVIAL = "6 * 7"
IMPORTS = "import pandas, matplotlib.pyplot; 6 * 7"
_SETTLE_S = 0.7


@contextlib.contextmanager
def server(**settings: Any) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory:
        started = Server(directory, pool__languages=["python"], log_level="warning", **settings)
        try:
            yield started.start()
        finally:
            started.stop()


def first_result(ours: Server, code: str, **fields: str) -> float:
    began = time.perf_counter()
    execution = ours.client.execute(code, **fields)
    taken = time.perf_counter() - began
    assert execution["result"] == "42", execution["feedback"]
    ours.client.purge_made()
    return taken


def waking(ours: Server) -> float:
    session = ours.client.session()
    session.run(f"{IMPORTS}; kept = 42")
    session.do("hibernate")
    time.sleep(_SETTLE_S)
    return first_result(ours, f"{IMPORTS}; kept", session_id=session.id)


def checkpoint_megabytes(ours: Server, cells: int) -> list[float]:
    def stored() -> int:
        return sum(path.stat().st_size for path in (ours.data / "blobs").glob("*/*"))

    session, sizes = ours.client.session(), []
    for number in range(cells):
        before = stored()
        session.run(
            f"import pandas; f{number} = pandas.DataFrame({{'a': range(99)}})", checkpoint=True
        )
        sizes.append((stored() - before) / 2**20)
    return sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    with (
        KernelGateway.running() as theirs,
        server(pool__min=1, pool__max=1) as warm,
        server() as empty,
    ):
        plain, loaded = "Kernel Gateway", "Kernel Gateway, with imports"
        contenders: dict[str, tuple[Callable[[], float], str]] = {
            plain: (lambda: theirs.first_result(TRIVIAL), plain),
            "warm pool": (lambda: first_result(warm, TRIVIAL), plain),
            loaded: (lambda: theirs.first_result(IMPORTS), loaded),
            "empty pool, with imports": (lambda: first_result(empty, IMPORTS), loaded),
            "waking, with imports": (lambda: waking(empty), loaded),
        }
        times = collections.defaultdict(list)
        for _ in range(1 + rounds):
            for name, (measure, _) in contenders.items():
                eventually(lambda: warm.client.get("/healthz").json()["warm"]["python"], 120)
                time.sleep(_SETTLE_S)
                times[name].append(measure())
        medians = {name: statistics.median(taken[1:]) for name, taken in times.items()}
        print(f"{'first result':32}{'median':>10}{'worst':>10}{'ratio':>8}")
        for name, (_, yardstick) in contenders.items():
            median, worst = 1000 * medians[name], 1000 * max(times[name][1:])
            print(
                f"{name:32}{median:7.0f} ms{worst:7.0f} ms{medians[name] / medians[yardstick]:8.2f}"
            )
        first, *later = checkpoint_megabytes(empty, 1 + rounds)
        print(f"checkpoint: first {first:.1f} MB, then median {statistics.median(later):.1f} MB")


if __name__ == "__main__":
    main()
