"""What a cell printed comes before the output of a child process that it starts afterwards."""

import pytest

PYTHON = [
    "subprocess.run(['echo', 'child'])",
    "os.system('echo child')",
    "p = multiprocessing.Process(target=print, args=['child']); p.start(); p.join()",
]
NODE = [
    "cp.execSync('echo child', {stdio: 'inherit'})",
    "cp.execFileSync('echo', ['child'], {stdio: 'inherit'})",
    "cp.spawnSync('echo', ['child'], {stdio: [0, 1, 2]})",
    "await new Promise(end => cp.spawn('echo', ['child'], {stdio: 'inherit'}).on('exit', end))",
]


@pytest.mark.parametrize(
    ("language", "imports", "show", "starts"),
    [
        ("python", "import multiprocessing, os, subprocess", "print", PYTHON),
        ("javascript", "const cp = require('child_process')", "console.log", NODE),
    ],
    ids=["python", "javascript"],
)
def test_a_child_does_not_overtake_printed_text(client, language, imports, show, starts):
    session = client.session(language=language)
    session.run(imports)
    for start in starts * 3:
        assert session.run(f"{show}('cell'); {start}")["stdout"] == "cell\nchild\n", start


def test_the_functions_that_start_children_are_otherwise_unchanged(session):
    code = """
import inspect, os, pickle, subprocess
assert pickle.loads(pickle.dumps(os.system)) is os.system
assert 'cwd' in inspect.signature(subprocess.Popen).parameters
subprocess.run(['no-such-program'])"""
    error = session.run(code)["error"]
    assert (error["name"], error["line"]) == ("FileNotFoundError", 5)
