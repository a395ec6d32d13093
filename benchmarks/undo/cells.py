"""What trivial cells cost, in a new session and under each `undo` mode."""

import collections
import time
from typing import Any

from benchmarks.cells import BARE, CODE, bare_kernel, on_bare
from benchmarks.report import Rounds, Timing
from benchmarks.servers import ENDLESS
from benchmarks.undo.contenders import RELEASE, Connection, Contenders
from tests.harness import Server, Session

_GATEWAY = "Kernel Gateway"
_BLOCK = 30
_BURST = 40
_GAP_S = 0.3
_PACED = 4


class _Counter:
    """A session whose cells count, so that one that is lost or run twice shows."""

    def __init__(self, server: Server, **fields: Any) -> None:
        self.session: Session = server.client.session(budget=ENDLESS, **fields)
        self.session.value("count = 0", checkpoint=True)
        self._connection = Connection(server)
        self._count = 0

    def cell(self, **fields: Any) -> float:
        began = time.perf_counter()
        ran = self._connection.execute("count += 1; count", session_id=self.session.id, **fields)
        taken = time.perf_counter() - began
        self._count += 1
        assert ran["result"] == str(self._count), ran["feedback"]
        return taken


def _trivial(connection: Connection, **fields: Any) -> tuple[float, str]:
    """Gives the time, and the session's id."""
    began = time.perf_counter()
    ran = connection.execute(CODE, **fields)
    taken = time.perf_counter() - began
    assert ran["result"] == "42", ran["feedback"]
    return taken, ran["session_id"]


def first(contenders: Contenders, rounds: Rounds) -> list[Timing]:
    """A new session's first result, with the pool warm."""
    times = collections.defaultdict[str, list[float]](list)
    for _ in rounds:
        for name, server in ((RELEASE, contenders.release), ("ours", contenders.ours)):
            connection = Connection(server)
            contenders.await_pools()
            taken, session_id = _trivial(connection)
            times[name].append(taken)
            server.client.made.append(session_id)
            contenders.clear()
        contenders.await_pools()
        times[_GATEWAY].append(contenders.gateway.first_result(CODE))
    return [
        Timing(_GATEWAY, times[_GATEWAY]),
        Timing(RELEASE, times[RELEASE], _GATEWAY),
        Timing("ours", times["ours"], _GATEWAY, 0.05),
        Timing(f"ours, against {RELEASE}", times["ours"], RELEASE, 1),
    ]


def trivial(contenders: Contenders, rounds: Rounds) -> list[Timing]:
    """Trivial cells back to back under `when_idle`: a new session's first 30, and 30 later ones."""
    times = collections.defaultdict[str, list[float]](list)
    with bare_kernel() as bare:
        on_bare(bare)
        for _ in rounds:
            for name, server in ((RELEASE, contenders.release), ("ours", contenders.ours)):
                connection = Connection(server)
                contenders.await_pools()
                session = server.client.session(budget=ENDLESS)
                for block in ("first 30", "later"):
                    for _ in range(_BLOCK):
                        taken, _id = _trivial(connection, session_id=session.id)
                        times[f"{name}, {block}"].append(taken)
                    if block == "later":
                        contenders.clear()
                    contenders.settle()
            for _ in range(_BLOCK):
                began = time.perf_counter()
                on_bare(bare)
                times[BARE].append(time.perf_counter() - began)
    timings = [Timing(BARE, times[BARE])]
    for block in ("first 30", "later"):
        ours, released = f"ours, {block}", f"{RELEASE}, {block}"
        timings += [
            Timing(released, times[released], BARE),
            Timing(ours, times[ours], BARE, 2.5),
            Timing(f"{ours}, against {RELEASE}", times[ours], released, 1),
        ]
    return timings


def _counters(contenders: Contenders) -> dict[str, _Counter]:
    return {
        RELEASE: _Counter(contenders.release),
        "every_cell": _Counter(contenders.ours, undo="every_cell"),
        "when_idle": _Counter(contenders.ours, undo="when_idle"),
    }


def paced(contenders: Contenders, rounds: Rounds) -> list[Timing]:
    """A trivial cell that is sent 0.3 s after the last one's reply."""
    counters = _counters(contenders)
    times: dict[str, list[float]] = {name: [] for name in counters}
    for _ in rounds:
        for name, counter in counters.items():
            contenders.settle()
            counter.cell()
            for _ in range(_PACED):
                time.sleep(_GAP_S)
                times[name].append(counter.cell())
    contenders.clear()
    released = Timing(RELEASE, times.pop(RELEASE))
    return [released, *(Timing(name, seconds, RELEASE, 0.3) for name, seconds in times.items())]


def burst(contenders: Contenders, rounds: Rounds) -> list[Timing]:
    """40 trivial cells back to back. The release's have `checkpoint: true`."""
    counters = _counters(contenders)
    times = collections.defaultdict[str, list[float]](list)
    stored = "every_cell, until all are stored"
    for _ in rounds:
        for name, counter in counters.items():
            contenders.settle()
            began = time.perf_counter()
            for _ in range(_BURST):
                counter.cell(checkpoint=name == RELEASE)
            times[name].append(time.perf_counter() - began)
            if name != "when_idle":
                # The list waits for checkpoints that are being stored.
                versions = counter.session.versions()[-_BURST:]
                if name == "every_cell":
                    times[stored].append(time.perf_counter() - began)
                assert all(version["restorable"] for version in versions), versions
    contenders.clear()
    return [
        Timing(RELEASE, times[RELEASE]),
        Timing("every_cell", times["every_cell"], RELEASE, 0.5),
        Timing(stored, times[stored], RELEASE),
        Timing("when_idle", times["when_idle"], RELEASE),
    ]
