"""`cases` and `files`: one compile, and a clean state and a verdict for each case."""

import base64
import itertools
import json

import pytest

from kernelgate.client import Client
from tests.harness import over_quota, receive_until, refusal
from tests.runs import traces
from tests.runs.calls import output, post, run

VANDAL = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "lib/twice.h"
#warning compiled

int main(int argc, char **argv) {
    int number;
    if (argc == 1 && scanf("%d", &number) == 1) {
        printf("%d  \r\n%c\n\n", twice(number), fgetc(fopen("data/letter", "r")));
    } else if (!strcmp(argv[1], "replace")) {
        return system("cd /dev/shm/.build && rm main && cp /bin/false main && echo b >/mnt/data/data/letter");
    } else if (!strcmp(argv[1], "hog")) {
        for (;;) *(volatile char *)memset(malloc(1 << 20), 1, 1 << 20) = 2;
    } else if (!strcmp(argv[1], "hang")) {
        printf("42\na");
        pause();
    } else {
        printf("42\na");
        raise(SIGSEGV);
    }
}
"""
BESIDE = [
    {"path": "lib/twice.h", "content": "int twice(int);"},
    {"path": "lib/twice.c", "content": '#include "twice.h"\nint twice(int n) { return 2 * n; }'},
    {"path": "data/letter", "content_base64": base64.b64encode(b"a\xff").decode()},
]


def outcomes(done):
    return [(case["status"], case["passed"]) for case in done["cases"]]


def test_one_compile_serves_every_case_whatever_the_others_do(either):
    right = {"stdin": "21", "expected_stdout": "42\na"}
    cases = [right, {**right, "stdin": "20"}, {"stdin": "1"}]
    for deed in ("replace", "hog", "hang", "crash"):
        cases += [{**right, "args": [deed]}, right]
    limits = {"timeout_s": 4, "memory_mb": 16}
    done = run(either, VANDAL, "c", files=BESIDE, cases=cases, limits=limits)
    assert outcomes(done)[:3] == [("ok", True), ("ok", False), ("ok", None)]
    failed = [(status, False) for status in ("ok", "out_of_memory", "timeout", "error")]
    assert outcomes(done)[3::2] == failed and outcomes(done)[4::2] == [("ok", True)] * 4
    assert done["cases"][2]["stdout"] == "2  \r\na\n\n"
    assert (done["cases"][-2]["exit_code"], done["cases"][-2]["stdout"]) == (139, "42\na")
    assert done["cases"][-1]["peak_memory_mb"] < 8 < done["peak_memory_mb"]
    assert (done["status"], done["passed"]) == ("out_of_memory", False)
    assert done["message"].startswith("Case 6 of 11: ")
    assert done["cpu_ms"] == sum(case["cpu_ms"] for case in done["cases"])
    assert done["compile_output"].count("warning: #warning") == 1 and done["compile_ms"] > 0
    with either.socket(f"/v1/runs/{done['id']}/stream") as socket:
        events = receive_until(socket, "execution_done")
    told = [event["content"] for event in events if event["type"] == "case_done"]
    assert told == [{"index": index, **case} for index, case in enumerate(done["cases"])]


def test_nothing_that_a_case_leaves_reaches_the_next(either):
    cases = [{"stdin": code} for code in (traces.LOOK, traces.LEAVE, traces.LOOK)]
    done = run(either, "import sys; exec(sys.stdin.read())", cases=cases)
    before, left, after = (json.loads(case["stdout"]) for case in done["cases"])
    assert after["seen"] == before["seen"] and after["drawn"] != before["drawn"]
    assert [name for name, seen in left["seen"].items() if seen == before["seen"][name]] == []
    assert (done["status"], done["passed"]) == ("ok", None)


def test_each_case_has_all_its_processes_and_disk(either):
    code = """
import os, time
made = 0
try:
    while os.fork():
        made += 1
    time.sleep(100)
except OSError:
    print(made, open("file", "wb", buffering=0).write(bytes(2 << 20)) >> 16)
"""
    done = run(either, code, cases=[{}] * 3, limits={"processes": 3, "disk_mb": 1})
    assert [case["stdout"] for case in done["cases"]] == ["3 15\n"] * 3


def test_the_verdict_is_on_the_whole_output_of_the_largest_input(either):
    text = "".join(f"{n:063}\n" for n in range(1 << 18))
    short = text[: 1 << 20]
    cases = [
        {"expected_stdout": text},
        {"stdin": short, "expected_stdout": short.replace("8000\n", "8001\n")},
    ]
    done = run(either, "cat", "bash", stdin=text, cases=cases)
    assert outcomes(done) == [("ok", True), ("ok", False)]
    assert done["truncated"] and len(json.dumps(done)) < 120_000


def test_no_case_passes_if_the_program_does_not_compile(either):
    done = run(either, "int main( {", "c", cases=[{"expected_stdout": ""}, {}])
    assert (done["status"], done["passed"]) == ("compile_error", False)
    assert outcomes(done) == [("compile_error", False), ("compile_error", None)]


def test_the_sdk_judges_with_files(server):
    with Client(server.url, server.client.token) as sdk:
        done = sdk.run(
            "from lib.text import shout; print(shout(input()), open('raw', 'rb').read())",
            files={"lib/text.py": "shout = str.upper", "raw": b"\xff"},
            cases=[{"stdin": "zoë", "expected_stdout": r"ZOË b'\xff'"}],
            limits={"timeout_s": 120, "stack_mb": 8},
        )
        assert done.passed and done.limits.stack_mb == 8
        assert sdk.get_run(done.id) == done


def test_a_quota_stops_a_run_between_cases_and_the_audit_counts_them(server):
    code = "sum(range(10**7))"
    with server.new_key(daily_cpu_s=0.02) as key:
        done = run(key, code, cases=[{}] * 40, files=BESIDE)
        statuses = itertools.groupby(case["status"] for case in done["cases"])
        assert [status for status, _ in statuses] == ["ok", "interrupted"]
        assert done["status"] == "interrupted" and "CPU seconds" in done["message"]
        over_quota(post(key, code), "daily_cpu_s")
        assert '"cases": 40' in json.dumps(server.audit(key))


def files(*paths, content=""):
    return {"files": [{"path": path, "content": content} for path in paths]}


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        (files("../up"), 422, "files.0.path"),
        (files("/etc/passwd"), 422, "relative"),
        (files("main.py"), 422, "where `code` is written"),
        (files("a", "a"), 422, "twice"),
        (files("a/b/c", "a/b"), 422, "both a file and a folder"),
        (files(*map(str, range(257))), 422, "256"),
        (files("a", content="x" * (1 << 20)) | {"limits": {"disk_mb": 1}}, 413, "disk_mb"),
        ({"files": [{"path": "a"}]}, 422, "either"),
        ({"files": [{"path": "a", "content_base64": "é!"}]}, 422, "not base64"),
        ({"cases": []}, 422, "cases"),
        ({"cases": [{}] * 257}, 422, "256"),
        ({"cases": [{}, {"args": ["x" * 70_000]}]}, 413, "cases.1.args"),
        ({"cases": [[]] * 1_000_000}, 413, "body"),
        ({"limits": {"stack_mb": 257}}, 422, "limits.stack_mb"),
    ],
)
def test_bad_files_and_cases_are_refused_by_name(client, fields, status, named):
    reply = post(client, "print(1)", **fields)
    assert reply.status_code == status and named in reply.json()["error"]["message"], reply.text


def test_files_are_screened_as_code_is(client):
    reply = post(client, "import a", **files("a.py", content="'stratum+tcp://pool.example:3333'"))
    assert reply.json()["error"]["signature"] == "mining-pool"


def test_large_files_arrive_whole_and_gain_a_program_no_memory(either):
    given = files(*(f"d/{n}" for n in range(5)), content="x" * (3 << 20))
    assert output(either, "cat d/* | wc -c", "bash", **given) == f"{15 << 20}\n"
    code = "import time; held = b'x' * (38 << 20); time.sleep(1)"
    assert run(either, code, limits={"memory_mb": 16}, **given)["status"] == "out_of_memory"
    refusal(post(either, "", **files(*"abcdef", content="x" * (3 << 20))), 413, "too_large")


def test_the_operator_bounds_the_cases_time_and_may_give_each_a_sandbox(
    own_server, tmp_path_factory
):
    profile = tmp_path_factory.mktemp("profile")
    (profile / "runs.toml").write_text("shared_cases = false")
    profile.chmod(0o755)
    client = own_server(jail_profile=profile, runs__cases_s=15).client
    code = "import os, sys, time; print(os.getppid(), hash('a')); time.sleep(int(sys.argv[1]))"
    done = run(client, code, args=["0"], cases=[{}, {"args": ["15"]}, {}])
    first, second, last = done["cases"]
    assert first["stdout"].startswith("1 ") and first["stdout"] != second["stdout"]
    assert (second["status"], last["status"], last["duration_ms"]) == ("ok", "timeout", 0)
    assert "15 s in all" in done["message"]
