"""A busy key's template. Its clones have one hash seed, so `hash` tells them from other runs."""

import sys

from tests.harness import eventually
from tests.runs import traces
from tests.runs.calls import output, run

DRAW = """
import os, random, time
print(hash("a"), random.random(), os.urandom(8).hex(), os.path.exists("/tmp/a"), time.time())
open("/tmp/a", "w")
"""
WHERE_SAVING_FAILS = """
import runpy
from kernelgate.sandbox import tools
find = tools.find_program
tools.find_program = lambda name: find("false" if name == "nsenter" else name)
runpy.run_module("kernelgate", run_name="__main__")
"""


def test_a_template_that_could_not_be_saved_leaves_no_files(own_server):
    server = own_server(command=(sys.executable, "-c", WHERE_SAVING_FAILS))
    assert output(server.client, "print(1)") == "1\n"
    eventually(lambda: "no template for runs" in server.log)
    assert not [*server.data.glob("run/" + "?" * 32)]
    assert output(server.client, "print(2)") == "2\n"


def test_a_busy_keys_runs_start_from_an_interpreter_that_no_other_key_has(own_server):
    server = own_server(
        borrow_templates=False,
        pool__templates=True,
        runs__templates__after_runs=1,
        runs__templates__max_keys=1,
    )
    busy, seen = server.client, []

    def seed_repeats():
        seen.append(output(busy, DRAW).split())
        return len(seen) > 1 and seen[-1][0] == seen[-2][0]

    eventually(seed_repeats, 120)
    (seed, *first), (_, *second) = seen[-2:]
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, False, True, False]
    with server.new_key() as other:
        assert output(other, DRAW).split()[0] != seed
        fields = {"args": ["-x", "é" * 30_000], "stdin": "in", "limits": {"processes": 9}}
        for code in (traces.INTERPRETER, traces.POWERS):
            held, usual = (run(client, code, **fields) for client in (busy, other))
            for field in ("status", "exit_code", "stdout", "stderr"):
                assert held[field] == usual[field]
    assert output(busy, "import os; print(os.cpu_count())", limits={"cpus": 2}) == "2\n"
    assert output(busy, "echo $0", "bash") == "main.sh\n"
    hog = "import time; held = b'x' * (99 << 20); time.sleep(9)"
    assert run(busy, hog, limits={"memory_mb": 16})["status"] == "out_of_memory"
    assert server.stop() == 0 and "Traceback" not in server.log
