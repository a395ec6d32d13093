"""`kernelgate run`."""

import os
import pty
import signal
import subprocess

import pytest

from kernelgate.cli.run import read_source
from kernelgate.errors import InvalidField
from tests.harness import KERNELGATE, kernelgate

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def start(tmp_path):
    started = []

    def start(name, code, *words, options=(), **streams):
        (tmp_path / name).write_text(code)
        command = [*KERNELGATE, "run", "--timeout=120", *options, tmp_path / name, *words]
        started.append(subprocess.Popen(command, **PIPES | streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_bytes_arguments_and_the_exit_code_pass_through_beside_a_server(start, session):
    session.value("kept = 1")
    code = """
import sys
sys.stdout.buffer.write(sys.stdin.buffer.read())
print(sys.argv[1:], file=sys.stderr)
sys.exit(7)
"""
    data = bytes(range(256)) * 12_000
    process = start("copy.py", code, "--memory", "a b", b"\xff")
    assert process.communicate(data, 200) == (data, b"['--memory', 'a b', '\\udcff']\n")
    assert process.returncode == 7
    assert session.value("kept") == "1"


def test_input_is_streamed_and_a_pipe_that_stays_open_does_not_hang_it(start):
    code = "for _ in range(2): print(input().upper())"
    process = start("script", code, options=["--language", "py"])
    for word in (b"one\n", b"two\n"):
        process.stdin.write(word)
        process.stdin.flush()
        assert process.stdout.readline() == word.upper()
    assert process.wait(120) == 0


def test_a_prompt_reaches_a_terminal_before_its_answer(start):
    ours, theirs = pty.openpty()
    code = '#include <cstdio>\nint main() { int n; puts("n?"); scanf("%d", &n); return n; }'
    process = start("ask.cc", code, stdin=theirs, stdout=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        assert terminal.readline() == b"n?\r\n"
        terminal.write(b"5\n")
        assert process.wait(120) == 5


def test_a_reader_that_goes_away_ends_it(start):
    process = start("yes.js", "for (;;) console.log('y'.repeat(1000))")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(100), process.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_ctrl_c_ends_it(start):
    process = start("wait.py", "import time; print('began'); time.sleep(100)")
    assert process.stdout.readline() == b"began\n"
    process.send_signal(signal.SIGINT)
    assert (process.wait(90), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize(
    ("name", "code", "options", "exit_code", "said"),
    [
        pytest.param(
            "bad.go",
            "package main\nfunc main() { x }",
            [],
            1,
            b"main.go:2:15: undefined: x",
        ),
        ("slow.py", "while True: pass", ["--timeout", "0.5"], 124, b"time limit of 0.5 s"),
        ("a.txt", "", [], 125, b"--language"),
        ("a.py", "", ["--memory", "1"], 125, b"memory_mb: must be between 16 and 4096"),
    ],
)
def test_what_stops_a_program_is_said_on_stderr(start, name, code, options, exit_code, said):
    process = start(name, code, options=options)
    stdout, stderr = process.communicate(timeout=200)
    assert (process.returncode, stdout) == (exit_code, b"")
    assert said in stderr


def test_a_missing_file_is_named(tmp_path):
    done = kernelgate("run", tmp_path / "absent.py")
    assert done.returncode == 125 and "absent.py: cannot read it" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_source_file_may_be_saved_as_windows_does(tmp_path, encoding, newline):
    code = "# €\nprint('é')\n"
    (tmp_path / "a.py").write_bytes(code.replace("\n", newline).encode(encoding))
    assert read_source(tmp_path / "a.py") == code.encode()


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        ("a = 1\nb = 'é'".encode("latin-1"), "line 2 is not valid UTF-8"),
        ("print(1)".encode("utf-16-le"), "UTF-16 or UTF-32. Save it as UTF-8"),
        ("print(1)".encode("utf-16"), "UTF-16 or UTF-32. Save it as UTF-8"),
        (b"#" * 1_000_001, "over the limit"),
    ],
    ids=["latin-1", "unmarked UTF-16", "UTF-16", "huge"],
)
def test_a_source_file_that_cannot_be_read_says_why(tmp_path, raw, said):
    (tmp_path / "a.py").write_bytes(raw)
    with pytest.raises(InvalidField, match=said):
        read_source(tmp_path / "a.py")


def test_a_program_with_other_files_is_judged_on_a_folder_of_cases(start, tmp_path):
    given = {"lib/twice.py": "def twice(n): return 2 * n", "2.in": "1", "2.out": "2\r\n"}
    (tmp_path / "lib").mkdir()
    for name, text in (given | {"10.in": "2", "10.ans": "5", "x.in": "x"}).items():
        (tmp_path / name).write_text(text)
    options = ("--stack=8", "--file", tmp_path / "lib/twice.py", "--cases", tmp_path)
    process = start("a.py", "from lib.twice import *; print(twice(int(input())))", options=options)
    printed, errors = process.communicate(timeout=200)
    lines = [line.split()[:2] for line in printed.decode().splitlines()]
    assert lines == [["2", "passed"], ["10", "wrong_output"], ["x", "error"], ["1", "of"]]
    assert b"ValueError" in errors and process.returncode == 1
