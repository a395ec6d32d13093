"""Each limit, in each language, on the real jail."""

import pytest

from tests.runs.calls import accepted, finish, output, post, run
from tests.runs.programs import PROGRAMS

every_language = pytest.mark.parametrize("language", PROGRAMS)


def perform(either, language, task, amount, **limits):
    return run(either, PROGRAMS[language], language, args=[task, str(amount)], limits=limits)


@every_language
def test_a_program_works_within_the_default_limits(either, language):
    body = {"code": PROGRAMS[language], "stdin": "zoë\n€", "args": ["echo", "3", "a b 'c'"]}
    done = finish(either, accepted(either.post("/v1/runs", json={"language": language, **body})))
    assert (done["status"], done["exit_code"], done["message"]) == ("error", 3, None)
    assert (done["stdout"], done["stderr"]) == ("a b 'c'|zoë\n€", "aside\n")
    assert (done["compile_output"], done["truncated"]) == ("", False)
    defaults = {"timeout_s": 5, "memory_mb": 256, "cpus": 1, "processes": 30, "disk_mb": 64}
    assert done["limits"] == defaults | {"stack_mb": None}


def test_the_time_limit_stops_a_program_and_keeps_what_it_printed(either):
    fields = {"args": ["hang", "100"], "limits": {"timeout_s": 6}, "wait_s": 0}
    started = [accepted(post(either, code, name, **fields)) for name, code in PROGRAMS.items()]
    for done in (finish(either, each) for each in started):
        assert (done["status"], done["stdout"], done["exit_code"]) == ("timeout", "began", None)
        assert done["duration_ms"] >= 6000
        assert "time limit of 6 s" in done["message"]


def test_a_program_that_ignores_the_polite_signal_is_stopped_too(either):
    code = "import signal; signal.signal(15, signal.SIG_IGN)\nwhile True: pass"
    assert run(either, code, limits={"timeout_s": 1.5})["status"] == "timeout"


@every_language
def test_a_program_gets_its_memory_and_no_more(either, language):
    within = perform(either, language, "memory", 60, memory_mb=64)
    assert within["status"] == "ok"
    assert 50 < within["peak_memory_mb"] < 97
    beyond = perform(either, language, "memory", 160, memory_mb=64)
    assert (beyond["status"], beyond["exit_code"]) == ("out_of_memory", None)
    assert "64 MB" in beyond["message"]


def test_a_full_javascript_heap_is_out_of_memory_too(either):
    code = "const all = []; for (let i = 0; i < 2e7; i++) all.push({ i })"
    assert run(either, code, "js", limits={"memory_mb": 32})["status"] == "out_of_memory"


@every_language
def test_a_program_gets_its_processes_and_few_more(either, language):
    made = perform(either, language, "processes", 40, processes=6)["stdout"].split()[-1]
    assert 5 <= int(made) <= 11


@every_language
def test_a_program_gets_its_whole_disk_and_no_more(either, language):
    """Go's binary alone is larger than this disk."""
    done = perform(either, language, "disk", 8, disk_mb=1)
    assert "no space left" in done["stderr"].lower()
    assert (1 << 20) - 8192 <= int(done["stdout"]) <= 1 << 20


@every_language
def test_a_flood_of_output_is_cut_in_the_middle(either, language):
    done = perform(either, language, "flood", 100)
    assert (done["status"], done["truncated"]) == ("ok", True)
    assert done["stdout"].startswith("xxx") and done["stdout"].endswith("x\nlast\n")
    assert "characters cut" in done["stdout"] and len(done["stdout"]) < 60_000


def test_files_do_not_count_against_memory(either):
    code = "for _ in range(60): open('file', 'ab').write(bytes(1 << 20))"
    assert run(either, code, limits={"memory_mb": 16})["status"] == "ok"


def test_the_cpu_limit_holds_back_several_processes(either):
    code = (
        "import os, time\nos.fork()\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass"
    )
    done = run(either, code, limits={"cpus": 0.25})
    assert 0 < done["cpu_ms"] < 0.25 * done["duration_ms"] + 200


def test_a_program_cannot_raise_its_process_limit(either):
    code = "import resource as r; r.setrlimit(r.RLIMIT_NPROC, (60, 60))"
    assert "not allowed to raise" in run(either, code)["stderr"]


def test_a_run_may_have_more_processes_than_a_pooled_sandbox_allows(either):
    code = "import resource as r; print(r.getrlimit(r.RLIMIT_NPROC)[0])"
    assert 200 < int(output(either, code, limits={"processes": 200})) < 204


def test_a_program_may_have_more_processes_than_its_compiler(either):
    assert output(either, "int main() {}", "cpp", limits={"processes": 200}) == ""


def test_nothing_of_one_run_is_visible_to_the_next(either):
    leave = """
import os, subprocess
for folder in (".", "/tmp", "/dev/shm", os.environ["HOME"]):
    open(f"{folder}/left-behind", "w").close()
subprocess.Popen(["sleep", "987"], start_new_session=True)
print("left")
"""
    look = """
import os
os.system("find /mnt /tmp /dev/shm -name left-behind; pgrep -a sleep")
print(os.getpid(), "canary" in str(os.environ).lower())
"""
    assert output(either, leave) == "left\n"
    assert output(either, look) == "2 False\n"
