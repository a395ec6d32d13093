"""What 50,000 files and 800 MB that do not change cost a session, beside an empty one."""

import functools
import time

from benchmarks.report import Timing, show, take_turns
from benchmarks.servers import ENDLESS, server
from tests.harness import Session, eventually

_FILL = """
import os
for folder in range(2500):
    os.makedirs(path := f"tree/{folder // 50}/{folder}")
    for number in range(20):
        with open(f"{path}/{number}", "w") as file:
            file.write(f"{folder} {number} " * 50)
with open("large", "wb") as file:
    for _ in range(800):
        file.write(os.urandom(1 << 20))
"""
_REST_S = 1
_CELLS = 5


def _cell(session: Session, code: str = "6 * 7") -> float:
    """Returns the mean time of cells back to back, each of which waits for a checkpoint."""
    session.value(code)
    began = time.perf_counter()
    for _ in range(_CELLS):
        session.value(code)
    return (time.perf_counter() - began) / _CELLS


def _rollback(session: Session) -> float:
    version = session.run("mark = 'wanted'")["version"]
    session.value("mark = 'left'", checkpoint=True)
    time.sleep(_REST_S)
    began = time.perf_counter()
    session.do("rollback", version=version)
    assert session.value("mark") == "'wanted'"
    return time.perf_counter() - began


def _restart(session: Session) -> float:
    session.value("0", checkpoint=True)
    eventually(lambda: session.client.get("/healthz").json()["warm"].get("python"), 60)
    time.sleep(_REST_S)
    began = time.perf_counter()
    session.do("restart")
    session.value("6 * 7")
    return time.perf_counter() - began


def _fork(session: Session) -> float:
    session.value("0", checkpoint=True)
    time.sleep(_REST_S)
    began = time.perf_counter()
    fork = session.fork()
    fork.value("6 * 7")
    taken = time.perf_counter() - began
    session.client.delete(fork.path, params={"purge": True})
    return taken


def report() -> None:
    rows = {
        "A trivial cell": (_cell, 1.5),
        "A cell that writes a file": (
            functools.partial(_cell, code="open('a', 'w').write('a')"),
            1.5,
        ),
        "A rollback and a cell": (_rollback, 1.5),
        "A restart and a cell": (_restart, 3),
        "A fork and a cell": (_fork, 3),
    }
    with server(pool__min=1, pool__max=1) as running:
        fields = {"undo": "every_cell", "budget": ENDLESS, "limits": {"timeout_s": 600}}
        sessions = {name: running.client.session(**fields) for name in ("empty", "full")}
        began = time.perf_counter()
        sessions["full"].value(_FILL)
        replied = time.perf_counter()
        sessions["full"].value("0")
        print(f"Writing and storing them took {replied - began:.1f} s,", end=" ")
        print(f"and the next cell waited {time.perf_counter() - replied:.1f} s.")
        for row, (measure, target) in rows.items():
            turns = {name: functools.partial(measure, each) for name, each in sessions.items()}
            seconds, yardstick = take_turns(turns, 7), f"{row}, empty"
            show(
                [
                    Timing(yardstick, seconds["empty"]),
                    Timing(row, seconds["full"], yardstick, target),
                ]
            )
        count = "sum(len(names) for _, _, names in __import__('os').walk('tree'))"
        assert sessions["full"].value(count) == "50000"
