"""Going back, and what it costs cells to be ready for that, beside the release and Kernel Gateway.

`python -m benchmarks.undo` runs parts of it by name.
"""

from collections.abc import Sequence

from benchmarks.report import Rounds, show
from benchmarks.undo import cells, rollbacks
from benchmarks.undo.contenders import Contenders

PARTS = {
    "first": Rounds(most=9, seconds=14),
    "trivial": Rounds(most=5, seconds=14),
    "paced": Rounds(most=3, seconds=12),
    "burst": Rounds(most=3, seconds=150),
    "small": Rounds(most=5, seconds=120),
    "large": Rounds(most=3, seconds=240),
}
_CELLS = {
    "first": cells.first,
    "trivial": cells.trivial,
    "paced": cells.paced,
    "burst": cells.burst,
}


def report(chosen: Sequence[str] = tuple(PARTS), exactly: int | None = None) -> None:
    """With `exactly`, each part takes that many rounds, however long they last."""
    rounds = {name: Rounds(exactly) if exactly else PARTS[name] for name in chosen}
    with Contenders.running() as contenders:
        for name, measure in _CELLS.items():
            if name in rounds:
                print(f"\n{name}: {measure.__doc__}", flush=True)
                show(measure(contenders, rounds[name]))
        states = {name: rounds[name] for name in rollbacks.VALUES if name in rounds}
        for state, timings in rollbacks.measure(contenders, states):
            megabytes = 8 * rollbacks.VALUES[state] / 1e6
            print(f"\n{state}: Going back, and the next cell, with {megabytes:g} MB of numbers.")
            show(timings)
