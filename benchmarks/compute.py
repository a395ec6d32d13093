"""Heavy cells over HTTP, beside the image's own interpreter with no sandbox."""

import contextlib
import functools
import subprocess
import time
from collections.abc import Callable, Iterator

from benchmarks.compile import ENTER
from benchmarks.report import Timing, show, take_turns
from benchmarks.servers import ENDLESS, server
from kernelgate import settings
from kernelgate.sandbox import images

SETUP = (
    "import numpy, pandas; dice = numpy.random.default_rng(0); "
    "frame = pandas.DataFrame({'key': dice.integers(0, 10_000, 10**6), "
    "**{name: dice.random(10**6) for name in 'abcd'}})"
)
WORK = {
    "CPU-bound": "total = sum(n * n % 7 for n in range(10_000_000))",
    "group-by, a million rows": "table = frame.groupby('key').agg(['mean', 'std', 'median'])",
}
_ROUNDS = 11
_OBEY = "python3 -uc 'import sys\nfor line in sys.stdin: exec(line); print()'"


@contextlib.contextmanager
def unsandboxed() -> Iterator[Callable[[str], object]]:
    root = images.chosen(settings.load()).root
    command = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", ENTER, "sh", root, _OBEY]
    env = {"HOME": "/tmp", "PATH": "/opt/python/bin:/usr/sbin:/usr/bin:/bin"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as python:

        def run(code: str) -> None:
            assert python.stdin and python.stdout
            print(code, file=python.stdin, flush=True)
            assert python.stdout.readline()

        yield run


def _timed(run: Callable[[str], object], code: str) -> float:
    # Time for the session's checkpoint, which follows the reply.
    time.sleep(1)
    began = time.perf_counter()
    run(code)
    return time.perf_counter() - began


def report() -> None:
    timings = []
    with server() as ours, unsandboxed() as plain:
        runners = {"no sandbox": plain, "kernelgate": ours.client.session(budget=ENDLESS).value}
        for run in runners.values():
            run(SETUP)
        for work, code in WORK.items():
            turns = {f"{work}: {n}": functools.partial(_timed, r, code) for n, r in runners.items()}
            (yardstick, theirs), (name, taken) = take_turns({**turns}, _ROUNDS).items()
            timings += [Timing(yardstick, theirs), Timing(name, taken, yardstick)]
    show(timings)
