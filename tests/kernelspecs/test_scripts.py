"""A Python program that works as a script works as a cell."""

MAIN = "import asyncio\nasync def main(n=42): await asyncio.sleep(0); return n\n"
GUARD = 'if __name__ == "__main__":'


def printed(session, code):
    done = session.run(code)
    assert (done["status"], done["kernel_state"]) == ("ok", "kept"), done["feedback"]
    return done["stdout"]


def test_closed_and_replaced_standard_streams_come_back(session):
    session.value("import io, os, sys")
    for code in [
        'with open("log.txt", "w") as sys.stdout: print("hi")',
        'with open("log2.txt", "w") as sys.stderr: pass\n5',
        "sys.stdout.close(); sys.stderr.close(); sys.stdin.close()",
        "sys.stdout = None",
        "del sys.stdout",
        "sys.stdout = object()",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach()); sys.stdout.close()",
        'with open(1, "w") as out, open(0) as source: out.write(source.read())',
        "sys.stdout = sys.__stdout__",
    ]:
        printed(session, code)
        after = 'print(1, sys.stdin.read(), flush=True); os.system("echo 2")'
        assert sorted(printed(session, after).split()) == ["1", "2"], code
    answers = "sys.stdin = io.StringIO('3\\n4\\n'); print(int(input()) + int(input('n? ')))"
    assert printed(session, answers) == "n? 7\n"
    session.value("sys.stdin.close()")
    assert session.run("input()")["error"]["name"] == "StdinNotImplementedError"
    assert session.value('open("log.txt").read()') == "'hi\\n'"
    failed = session.run('with open("log.txt", "w") as sys.stdout: 1 / 0')
    assert failed["error"]["name"] == "ZeroDivisionError"
    kept = session.run("sys.stdout = caught = io.StringIO()")
    assert "sys.stdout is still replaced" in kept["feedback"]
    assert session.value("print(3); caught.getvalue()") == "'3\\n'"


def test_event_loops_run_as_in_a_script_and_can_be_stopped(session):
    session.value(MAIN)
    for code, expected in [
        ("asyncio.run(main())", "42"),
        ("await main(1)", "1"),
        ("await main(); asyncio.run(main(2))", "2"),
        ("with asyncio.Runner() as runner: n = runner.run(main(3))\nn", "3"),
        ("loop = asyncio.get_event_loop()\nloop.run_until_complete(main(4))", "4"),
        ("loop.run_until_complete(asyncio.gather(main(5), *asyncio.all_tasks(loop)))", "[5]"),
        ("loop.call_soon(loop.stop); loop.run_forever(); loop.close(); 6", "6"),
        (
            "own = asyncio.new_event_loop(); asyncio.set_event_loop(own)\n"
            "n = own.run_until_complete(asyncio.gather(main(7), main(8))); own.close(); n",
            "[7, 8]",
        ),
        ("task = asyncio.create_task(main(9))", None),
        ("await task", "9"),
    ]:
        if "all_tasks" in code:
            code = f"loop.run_until_complete(main())\n{code}"
        assert session.value(code) == expected, code
    late = session.run("asyncio.run(asyncio.wait_for(asyncio.Event().wait(), 0.01))")
    assert (late["error"]["name"], late["error"]["line"]) == ("TimeoutError", 1)
    session.value("async def hang(): print(flush=True); await asyncio.Event().wait()")
    for code in [
        "asyncio.run(hang())",
        "loop.run_until_complete(hang())",
        "await main(); asyncio.run(hang())",
        "await hang()",
    ]:
        running = session.start(code)
        session.do("interrupt")
        stopped = session.client.finish(running)
        assert (stopped["status"], stopped["kernel_state"]) == ("interrupted", "kept"), code
    patched = "import nest_asyncio2; nest_asyncio2.apply()\n"
    assert session.value(f"{patched}asyncio.run(main()), loop.run_until_complete(main())") == (
        "(42, 42)"
    )
    assert session.value("await main()") == "42"


def test_a_cell_is_the_main_program(session):
    parse = "import argparse\np = argparse.ArgumentParser(); p.add_argument('-n', default=3)\n"
    assert session.value(f"{parse}p.parse_args().n") == "3"
    assert session.value("import os; os.path.dirname(__file__)") == "'/mnt/data'"
    program = f"import sys\ndef main(): return {{}}\n{GUARD}\n    sys.exit(main())"
    assert session.run(program.format(0))["error"] is None
    assert session.run(program.format(2))["error"]["name"] == "SystemExit"
    case = "import unittest\nclass T(unittest.TestCase):\n    def test(self): assert {}\n"
    for holds, status, verdict in [(True, "ok", "OK"), (False, "error", "FAILED")]:
        done = session.run(f"{case.format(holds)}unittest.main()")
        assert (done["status"], verdict in done["stderr"]) == (status, True), done["feedback"]
    doctest = (
        'import doctest\ndef two():\n    ">>> two()\\n2"\n    return 2\ntuple(doctest.testmod())'
    )
    assert session.value(doctest) == "(0, 1)"
    log = "import logging; logging.basicConfig(level='INFO', format='{} %(message)s'); logging.info(1)"
    assert [session.run(log.format(n))["stderr"] for n in "ab"] == ["a 1\n", "b 1\n"]
    tests = f"import pytest\ndef test_two(): assert two() == 2\n{GUARD}\n"
    assert "1 passed" in printed(
        session, f"{tests}    sys.exit(pytest.main([__file__, '-k', 'two']))"
    )


def test_other_processes_find_the_functions_of_cells(session):
    session.value("SCALE = 3\ndef scaled(n): return n * SCALE\nopen('runs', 'a').write('x')")
    code = f"""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
def job(n): return scaled(n) + 1
{GUARD}
    for method in ("fork", "spawn"):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            print(list(pool.map(job, [1, 2])))
    print(open("runs").read())"""
    assert printed(session, code) == "[4, 7]\n[4, 7]\nx\n"
    session.value("import os, sys; multiprocessing.set_start_method('spawn')")
    session.value("multiprocessing.set_start_method('fork')")
    fork = "if not (pid := os.fork()): {}\npid and os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])"
    for child, code in [("sys.exit(3)", "3"), ("1 / 0", "1"), ("pass", "0")]:
        assert session.value(fork.format(child)) == code, child


def test_an_import_sees_edits_to_the_working_directory(session):
    session.value("def write(name, text): open(name, 'w').write(text)")
    session.value("write('low.py', 'N = 1; OLD = 0'); write('high.py', 'from low import N')")
    session.value("write('apart.py', 'state = []')\nimport apart, high, low; apart.state += [1]")
    edit = "write('low.py', 'N = 2; NEW = 0')\nimport apart, high\n"
    assert session.value(f"{edit}high.N, hasattr(low, 'OLD'), apart.state") == "(2, False, [1])"
    assert session.run("write('low.py', 'N = (')\nimport low")["error"]["name"] == "SyntaxError"
    assert session.value("low.N") == "2"
    reload = "write('low.py', 'N = 3'); import importlib; importlib.reload(low).N"
    assert session.value(reload) == "3"
    assert session.value("write('low.py', 'N = 5'); importlib.import_module('low').N") == "5"
    session.value("import pytest; write('test_n.py', 'import low\\ndef test(): assert low.N == 4')")
    assert session.value("int(pytest.main(['-q']))") == "1"
    assert session.value("write('low.py', 'N = 4'); int(pytest.main(['-q']))") == "0"


def test_what_would_have_ended_with_a_script_is_named_and_harms_nothing(session):
    def warned(code):
        done = session.run(code)
        assert done["status"] == "ok", done["feedback"]
        return " ".join(done["warnings"])

    session.value("import concurrent.futures, os, signal, tempfile, threading, time")
    assert "Work is pending in 1 " in warned(
        "go = threading.Event(); t = threading.Thread(target=lambda: (go.wait(), print('late')))\n"
        "t.start()"
    )
    assert warned("pool = concurrent.futures.ThreadPoolExecutor(); pool.submit(int).result()") == ""
    assert printed(session, "go.set(); t.join()") == "late\n"
    unclosed = "import csv; f = open('a', 'w'); f.write('12'); w = csv.writer(open('b', 'w')); w.writerow('1')"
    assert {a["name"]: a["size"] for a in session.run(unclosed)["artifacts"]} == {"a": 2, "b": 3}
    nested = "logs = [open('c', 'a')]; logs[0].write('123')"
    assert [artifact["size"] for artifact in session.run(nested)["artifacts"]] == [3]
    serves = "import atexit, subprocess; job = subprocess.Popen(['sleep', '900']); atexit.register(job.kill)"
    assert "`atexit` handlers did not run" in warned(serves)
    assert session.value("job.poll()") is None
    assert "now /tmp" in warned("open('beside.py', 'w'); os.chdir('/tmp')")
    assert warned("import beside") == ""
    assert "was deleted" in warned("with tempfile.TemporaryDirectory() as d: os.chdir(d)")
    assert session.value("os.getcwd()") == "'/mnt/data'"
    assert "alarm is still set" in warned("signal.alarm(999)")
    raises = "def ring(*_): raise TimeoutError('rang')\nsignal.signal(signal.SIGALRM, ring)\n"
    with session.stream() as socket:
        session.value(f"{raises}signal.setitimer(signal.ITIMER_REAL, 1)")
        while "TimeoutError: rang" not in socket.recv(60):
            pass
    assert printed(session, "print(go.is_set())") == "True\n"


def test_show_gives_one_image_with_any_backend(session):
    def made(code):
        done = session.run(code)
        assert (done["status"], done["stderr"]) == ("ok", ""), done["feedback"]
        return {a["name"]: session.client.get(a["url"]).content for a in done["artifacts"]}

    session.value("import matplotlib, matplotlib.pyplot as plt")
    for backend in ["", "matplotlib.use('Agg')", "matplotlib.use('TkAgg')"]:
        shown = made(f"{backend}\nplt.plot([1, 2]); plt.show()")
        assert list(shown) == ["image-1.png"] and shown["image-1.png"].startswith(b"\x89PNG")
        before = made(f"plt.plot([1, 2]); plt.savefig('a{len(backend)}.png'); plt.show()")
        after = made(f"plt.plot([1, 2]); plt.show(); plt.savefig('b{len(backend)}.png')")
        assert before["image-1.png"] == shown["image-1.png"]
        assert list(before.values()) == list(after.values())
        assert list(made("fig, ax = plt.subplots(); ax.plot([1]); fig.show()")) == ["image-1.png"]
    assert list(made("from PIL import Image; Image.new('L', (4, 4)).show()")) == ["image-1.png"]


def test_the_text_of_a_pager_is_output(session):
    for code, expected in [
        ("def f(): pass\n%prun f()", ["function calls"]),
        ("%pinfo len", ["number of items"]),
        ("import json\njson.dumps?\nlen?", ["Serialize", "number of items"]),
    ]:
        done = session.run(code)
        assert all(text in "".join(done["displays"]) for text in expected), done["feedback"]
        assert expected[-1] in done["feedback"]
    assert "number of items" in session.run("help(len)")["feedback"]
