"""Each way of going back, timed to the result of the next cell, which shows what came back."""

import ast
import collections
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.kernel_gateway import run_cell
from benchmarks.report import Rounds, Timing
from benchmarks.servers import ENDLESS
from benchmarks.undo.contenders import RELEASE, Connection, Contenders
from tests.harness import Server, Session

VALUES = {"small": 1000, "large": 100_000_000}
"""How many random numbers the state's array holds."""

_LOAD = """
import random, time, numpy, pandas
data = numpy.random.default_rng(0).random({values})
data[0] = mark = random.SystemRandom().random()
"""
_NEXT = """
found = mark, float(data[0]), float(data[1 :: len(data) // 100].sum())
data[0] = mark = random.SystemRandom().random()
found, mark
"""
"""Reports the state that it finds, and leaves another that running it again would not give."""
_WHOLE_ARRAY = "int(data[1:].view('uint64').sum())"
_FAILING = "data[0] = mark = -1; time.sleep({work_s}); raise ValueError"
_WORK_S = 1

_GATEWAY = "Kernel Gateway, restart and run again"
_RELEASED = f"{RELEASE}, rollback"
_UNCACHED = "rollback, version in no cache"
_RECENT = "rollback, recent version"
_VISITED = "rollback, version just visited"
_FORK = "first fork of a version"
_ANOTHER_FORK = "one more fork of it"
_ATOMIC = "atomic cell that fails at once"
_SLOW_ATOMIC = f"atomic cell, less its {_WORK_S} s of sleep"
_TARGETS = {
    _UNCACHED: 0.6,
    _RECENT: 0.6,
    _VISITED: 0.15,
    _ATOMIC: 0.15,
    _SLOW_ATOMIC: 0.15,
    _FORK: None,
    _ANOTHER_FORK: 0.15,
}


class _History:
    """A session, and what each of its versions must hold. Its methods give seconds."""

    def __init__(self, server: Server, values: int, versions: int, **fields: Any) -> None:
        self._server = server
        self._id = server.client.session(budget=ENDLESS, **fields).id
        self._whole_array = self.session.value(_LOAD.format(values=values) + _WHOLE_ARRAY)
        self.marks: dict[int, float] = {}
        for _ in range(versions):
            ran = self.session.run(_NEXT, checkpoint=True)
            (_, _, self.sample), self.marks[ran["version"]] = ast.literal_eval(ran["result"])

    @property
    def session(self) -> Session:
        return Session(self._server.client, self._id)

    @property
    def latest(self) -> int:
        return max(self.marks)

    def wake(self) -> None:
        self._next_cell(Connection(self._server), self._id, self.latest)
        self.session.do("checkpoint")

    def roll_back(self, version: int) -> float:
        connection, began = Connection(self._server), time.perf_counter()
        connection.post(f"/v1/sessions/{self._id}/rollback", version=version)
        return self._finish(connection, version, began)

    def fail_atomically(self, work_s: float) -> float:
        connection, began = Connection(self._server), time.perf_counter()
        code = _FAILING.format(work_s=work_s)
        assert connection.execute(code, "error", session_id=self._id, atomic=True)["undone"]
        return self._finish(connection, self.latest, began) - work_s

    def fork(self, version: int, forks: list[str]) -> float:
        """Adds the fork's id to `forks`."""
        connection, began = Connection(self._server), time.perf_counter()
        forks.append(connection.post(f"/v1/sessions/{self._id}/fork", version=version)["id"])
        self._next_cell(connection, forks[-1], version)
        return time.perf_counter() - began

    def purge(self, *session_ids: str) -> None:
        for session_id in session_ids:
            path = f"/v1/sessions/{session_id}"
            self._server.client.delete(path, params={"purge": True}).raise_for_status()

    def check_and_end(self) -> None:
        """The array has been through every restore by now, and not a bit of it may differ."""
        assert self.session.value(_WHOLE_ARRAY) == self._whole_array
        self.purge(self._id)

    def _finish(self, connection: Connection, version: int, began: float) -> float:
        self._next_cell(connection, self._id, version)
        taken = time.perf_counter() - began
        # The next rollback would otherwise be charged for saving the state that it leaves.
        self.session.do("checkpoint")
        return taken

    def _next_cell(self, connection: Connection, session_id: str, version: int) -> None:
        ran = connection.execute(_NEXT, session_id=session_id)
        found, mark = ast.literal_eval(ran["result"])
        assert found == (self.marks[version], self.marks[version], self.sample), ran["feedback"]
        if session_id == self._id:
            self.marks[ran["version"]] = mark


def measure(
    contenders: Contenders, states: dict[str, Rounds]
) -> Iterator[tuple[str, list[Timing]]]:
    """Our server restarts after the old versions are made, which empties every cache it has."""
    histories = {}
    for state, rounds in states.items():
        histories[state] = _History(
            contenders.ours, VALUES[state], rounds.most + 1, undo="every_cell"
        )
    if states:
        contenders.ours.restart()
        contenders.await_pools()
    for state, rounds in states.items():
        yield state, _compare(contenders, histories[state], state, rounds)


def _compare(contenders: Contenders, ours: _History, state: str, rounds: Rounds) -> list[Timing]:
    times = collections.defaultdict[str, list[float]](list)
    old_versions = iter(list(ours.marks))
    ours.wake()
    released = _History(contenders.release, VALUES[state], 2)
    load, gateway, settle = (
        _LOAD.format(values=VALUES[state]),
        contenders.gateway,
        contenders.settle,
    )
    with gateway.kernel_path() as kernel:
        with gateway.channels(kernel) as channels:
            run_cell(channels, "pass")
        for _ in rounds:
            settle()
            times[_RELEASED].append(released.roll_back(sorted(released.marks)[-2]))

            recent = ours.latest
            for name, version in (
                (_UNCACHED, next(old_versions)),
                (_RECENT, recent),
                (_VISITED, recent),
            ):
                settle()
                times[name].append(ours.roll_back(version))

            forks: list[str] = []
            for name in (_FORK, _ANOTHER_FORK):
                settle()
                times[name].append(ours.fork(ours.latest, forks))
            ours.purge(*forks)

            settle()
            times[_ATOMIC].append(ours.fail_atomically(0))
            if state == "small":
                settle()
                times[_SLOW_ATOMIC].append(ours.fail_atomically(_WORK_S))

            settle()
            began = time.perf_counter()
            gateway.restart(kernel)
            with gateway.channels(kernel) as channels:
                result = [run_cell(channels, code) for code in (load, _NEXT, _NEXT)][-1]
                times[_GATEWAY].append(time.perf_counter() - began)
            # Its random marks are new ones. Only the seeded array can be the same.
            assert result and abs(ast.literal_eval(result)[0][2] - ours.sample) < 1e-9, result
    ours.check_and_end()
    released.check_and_end()
    return [
        Timing(_RELEASED, times[_RELEASED]),
        Timing(_GATEWAY, times[_GATEWAY], _RELEASED),
        *(Timing(n, times[n], _RELEASED, target) for n, target in _TARGETS.items() if times[n]),
    ]
