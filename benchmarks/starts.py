"""Time to a new or waking session's first result, and the size of a checkpoint."""

import functools
import statistics
import time
from collections.abc import Callable

from benchmarks.kernel_gateway import KernelGateway
from benchmarks.report import Timing, show, take_turns
from benchmarks.servers import server
from tests.harness import Server, eventually

TRIVIAL = "6 * 7"
IMPORTS = "import pandas, matplotlib.pyplot; 6 * 7"
_ROUNDS = 15
_SETTLE_S = 0.7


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


def report() -> None:
    with (
        KernelGateway.running() as theirs,
        server(pool__min=1, pool__max=1) as warm,
        server() as empty,
    ):
        plain, loaded = "Kernel Gateway", "Kernel Gateway, with imports"
        contenders: dict[str, tuple[Callable[[], float], str | None]] = {
            plain: (lambda: theirs.first_result(TRIVIAL), None),
            "warm pool": (lambda: first_result(warm, TRIVIAL), plain),
            loaded: (lambda: theirs.first_result(IMPORTS), None),
            "empty pool, with imports": (lambda: first_result(empty, IMPORTS), loaded),
            "waking, with imports": (lambda: waking(empty), loaded),
        }

        def at_rest(measure: Callable[[], float]) -> float:
            eventually(lambda: warm.client.get("/healthz").json()["warm"]["python"], 120)
            time.sleep(_SETTLE_S)
            return measure()

        rested = {name: functools.partial(at_rest, m) for name, (m, _) in contenders.items()}
        times = take_turns({**rested}, _ROUNDS)
        show(Timing(name, times[name], yardstick) for name, (_, yardstick) in contenders.items())
        first, *later = checkpoint_megabytes(empty, 1 + _ROUNDS)
        print(f"checkpoint: first {first:.1f} MB, then median {statistics.median(later):.1f} MB")
