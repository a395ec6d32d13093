import json
import signal
import subprocess

from tests.docs.pages import block_with
from tests.docs.shell import printed_by_bash
from tests.harness import KERNELGATE, TOKEN, environment, eventually, kernelgate
from tests.refine.scripted import fenced


def test_it_shows_progress_and_prints_the_code_that_passed(refining, model, tmp_path):
    broken = tmp_path / "broken.py"
    broken.write_text("name = 'Zoë'\r\nprint(nme)\r\n", "utf-8-sig")
    model.will(fenced("name = 'Zoë'"))
    port = refining.url.rpartition(":")[2]
    arguments = ("ask", "Fix it.", "--file", broken, "--check", "name == 'Zoë'")
    done = kernelgate(*arguments, port=port, token=TOKEN)
    assert (done.returncode, done.stdout) == (0, "name = 'Zoë'\n"), done.stderr
    assert "NameError" in done.stderr and "Attempt 2 passed." in done.stderr


def test_the_manuals_commands_give_the_code_that_passed(refining, model, tmp_path):
    prime = "def is_prime(n): return n > 1 and all(n % d for d in range(2, n))"
    mean = "def mean(values): return sum(values) / len(values)"
    (tmp_path / "mean.py").write_text(mean)
    (tmp_path / "check.py").write_text("assert mean([]) == 0")
    model.will(fenced(prime), fenced(f"{mean} if values else 0"))
    block = block_with("docs/reference/repair-loop.md", "kernelgate ask")
    assert printed_by_bash(refining, tmp_path, block) == f"{prime}\n"
    assert (tmp_path / "fixed.py").read_text() == f"{mean} if values else 0\n"


def test_a_loop_that_fails_exits_with_1(refining, model):
    model.will(fenced("1 / 0"))
    arguments = ("ask", "Do it.", "--max-iterations=1", "--json", "--url", refining.url)
    done = kernelgate(*arguments, token=TOKEN)
    assert done.returncode == 1 and json.loads(done.stdout)["stop_reason"] == "iterations"


def test_ctrl_c_cancels_the_loop(refining, model, session):
    model.will(model.gate(), fenced("1"))
    command = [*KERNELGATE, "ask", "Do it.", "--url", refining.url, "--session", session.id]
    env = environment(token=TOKEN)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as asking:
        eventually(lambda: model.requests, 90)
        asking.send_signal(signal.SIGINT)
        assert "cancelled" in asking.communicate(timeout=90)[1]
    assert asking.returncode == 130


def test_mistakes_are_explained(refining, tmp_path):
    for arguments, settings, words in [
        (["--url", refining.url], {"token": "wrong"}, "key"),
        (["--url", refining.url], {"data_dir": tmp_path}, "Set KERNELGATE_TOKEN"),
        (["--url", refining.url, "--language=cobol"], {"token": TOKEN}, "cobol"),
    ]:
        done = kernelgate("ask", "Do it.", *arguments, **settings)
        assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
