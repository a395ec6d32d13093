"""Other people's clients, unmodified. They are installed apart from us, once for each lockfile."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.gateway.jupyter.wire import Channels, start
from tests.harness import Client, Session, eventually

pytestmark = pytest.mark.timeout(600)

CLIENTS = Path(__file__).with_name("clients")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kernelgate-tests")
DIRECT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}

SAMPLES = {
    "python3": {
        "language_name": "python",
        "file_extension": ".py",
        "code_hello_world": "print('hello, world')",
        "code_stderr": "import sys; print('oh', file=sys.stderr)",
        "completion_samples": [{"text": "zi", "matches": ["zip"]}],
        "complete_code_samples": ["1", "def f():\n  pass\n\n"],
        "incomplete_code_samples": ["def f():", "(1,"],
        "invalid_code_samples": ["import = 7q"],
        "code_page_something": "zip?",
        "code_generate_error": "1 / 0",
        "code_execute_result": [
            {"code": "6 * 7", "result": "42"},
            {"code": "'a'", "result": "'a'"},
        ],
        "code_display_data": [
            {"code": "display({'text/html': '<b>a</b>'}, raw=True)", "mime": "text/html"}
        ],
        "code_history_pattern": "6 ? 7",
        "supported_history_operations": ["tail", "search"],
        "code_inspect_sample": "zip",
        "code_clear_output": "from IPython.display import clear_output; clear_output()",
    },
    "javascript": {
        "language_name": "javascript",
        "file_extension": ".js",
        "code_hello_world": "console.log('hello, world')",
        "code_stderr": "console.error('oh')",
        "completion_samples": [{"text": "parseFl", "matches": ["parseFloat"]}],
        "complete_code_samples": ["1", "function f() {}"],
        "incomplete_code_samples": ["function f() {", "[1,"],
        "invalid_code_samples": ["1 +* 2"],
        "code_generate_error": "throw new Error('oh')",
        "code_execute_result": [{"code": "6 * 7", "result": "42"}],
        "code_display_data": [{"code": "display.html('<b>a</b>')", "mime": "text/html"}],
        "code_inspect_sample": "parseFloat",
        "code_clear_output": "display.clear()",
    },
}
SAMPLES["typescript"] = SAMPLES["javascript"] | {
    "language_name": "typescript",
    "file_extension": ".ts",
    "complete_code_samples": ["1", "interface A {}"],
    "incomplete_code_samples": ["interface A {", "[1,", "`a", "let a:"],
    "code_execute_result": [{"code": "6 * (7 as number)", "result": "42"}],
}
SAMPLES["bash"] = {
    "language_name": "bash",
    "file_extension": ".sh",
    "code_hello_world": "echo 'hello, world'",
    "code_stderr": "echo oh >&2",
    "completion_samples": [{"text": "basenam", "matches": ["basename"]}],
    "complete_code_samples": ["true", "f() { :; }"],
    "incomplete_code_samples": ["if true; then", "echo 'a", "cat <<END"],
    "invalid_code_samples": ["fi"],
    "code_generate_error": "false",
    "code_inspect_sample": "echo",
}
HISTORY = [f"test_history (hist_access_type='{kind}')" for kind in ("range", "search", "tail")]
# IPython itself answers a range of the current session with the number 0.
BEYOND_THE_KERNEL = {
    "python3": HISTORY[:1],
    "javascript": [*HISTORY, "test_pager"],
    "typescript": [*HISTORY, "test_pager"],
    "bash": [
        "test_clear_output",
        "test_display_data",
        "test_execute_result",
        "test_history",
        "test_pager",
    ],
}


def installed(lockfile, install):
    digest = hashlib.sha256((CLIENTS / lockfile).read_bytes() + sys.version.encode()).hexdigest()
    folder = CACHE / digest[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            (folder / "complete").touch()
    return folder


@pytest.fixture(scope="session")
def their_python():
    def install(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [folder / "bin/pip", "install", "--quiet", "--no-compile", "--no-deps"]
        subprocess.run([*pip, "-r", CLIENTS / "requirements.txt"], check=True)

    return installed("requirements.txt", install) / "bin/python"


@pytest.fixture(scope="session")
def node_modules():
    def install(folder):
        for name in ("package.json", "package-lock.json"):
            shutil.copy(CLIENTS / name, folder)
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)

    return installed("package-lock.json", install) / "node_modules"


@pytest.fixture
def drive(tmp_path):
    def run(program, script, *arguments, **env):
        done = subprocess.run(
            [program, CLIENTS / script, *arguments],
            cwd=tmp_path,
            env={**DIRECT, **env},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


@pytest.fixture
def jupyter_server(server, client, tmp_path):
    command = [
        *(sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--gateway-url={server.url}",
        f"--GatewayClient.auth_token={client.token}",
        "--IdentityProvider.token=local",
    ]
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path) for name in ("CONFIG", "DATA", "RUNTIME")}
    process = subprocess.Popen(command, cwd=tmp_path, env=DIRECT | folders)

    def address():
        assert process.poll() is None
        written = "".join(path.read_text() for path in tmp_path.glob("jpserver-*.json"))
        return written.endswith("}") and json.loads(written)["url"]

    def listening():
        try:
            return local.get("/api")
        except httpx.ConnectError:
            return None

    try:
        with Client(eventually(address, 180), "local") as local:
            eventually(listening)
            yield local
    finally:
        process.kill()
        process.wait()


def test_jupyter_server_runs_a_notebook_through_its_gateway_url(client, jupyter_server):
    specs = jupyter_server.get("/api/kernelspecs").json()["kernelspecs"]
    assert jupyter_server.get(specs["python3"]["resources"]["logo-svg"]).text.startswith("<svg")
    sources = ["x = 6", "import os; print(os.getcwd())", "x * 7"]
    cells = [
        {"cell_type": "code", "id": f"c{n}", "source": source, "metadata": {}, "outputs": []}
        | {"execution_count": None}
        for n, source in enumerate(sources)
    ]
    notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": cells}
    jupyter_server.put("/api/contents/a.ipynb", json={"type": "notebook", "content": notebook})
    wanted = {"path": "a.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
    opened = jupyter_server.post("/api/sessions", json=wanted).json()
    session = Session(client, opened["kernel"]["id"])
    path = f"/api/kernels/{session.id}"

    with Channels(jupyter_server, session.id, name="tab") as channels:
        # Until its own socket to us is open, jupyter_server may reorder what it is sent.
        channels.ask("kernel_info_request")
        stored = jupyter_server.get("/api/contents/a.ipynb").json()["content"]["cells"]
        sent = [channels.submit(cell["source"]) for cell in stored]
        _, where, product = map(channels.answer, sent)
        assert (where.printed(), product.value) == ("/mnt/data\n", "42")
        assert [version["code"] for version in session.versions()] == sources
        sleeping = channels.start("print(flush=True); import time; time.sleep(600)")
        assert jupyter_server.get("/api/kernels").json()[0]["execution_state"] == "busy"
        assert jupyter_server.post(f"{path}/interrupt").status_code == 204
        assert "KeyboardInterrupt" in channels.answer(sleeping).failure()
        assert jupyter_server.post(f"{path}/restart").status_code == 200
        assert channels.run("'x' in dir()").value == "False"
    assert jupyter_server.delete(f"/api/sessions/{opened['id']}").status_code == 204
    assert session.get()["end_reason"] == "deleted"


def test_jupyterlabs_services_library(server, client, node_modules, drive):
    saw = drive("node", "lab.js", server.url, client.token, NODE_PATH=str(node_modules))
    assert Session(client, saw.pop("id")).get()["end_reason"] == "deleted"
    assert saw == {
        "language": "python",
        "protocol": "v1.kernel.websocket.jupyter.org",
        "result": ["ok", "42"],
        "input": ["ok", "'OSLO'"],
        "mixed": "a" * 50 + "b" * 50,
        "buffer": [255, 0],
        "interrupted": "KeyboardInterrupt",
        "crash": ["error", "KernelCrashed"],
        "restarted": ["error", "NameError"],
        "paths": ["moved.ipynb"],
        "left": [],
        "complaints": [],
    }


def test_autogens_executor(server, client, their_python, drive, tmp_path):
    saw = drive(their_python, "run_autogen.py", server.url, client.token)
    assert saw["result"] == [0, "42", []]
    (image,) = saw["plot"][2]
    assert (tmp_path / image).read_bytes().startswith(b"\x89PNG")
    assert saw["long"] == 2_000_000
    assert "ZeroDivisionError" in saw["error"][1]
    assert "exited with code 7" in saw["crash"][1]
    assert saw["restarted"] == [0, "False", []]


def test_smolagents_executor(server, client, their_python, drive):
    saw = drive(their_python, "run_smolagents.py", server.url, client.token)
    client.made.append(saw["id"])
    assert saw["step"] == ["step\n", "42", False]
    assert saw["final"] == [True, True]
    assert "time limit of 2 s" in saw["timeout"]
    assert "budget of iterations is spent" in saw["ended"]


@pytest.mark.parametrize("name", SAMPLES)
def test_jupyter_kernel_test(server, client, their_python, drive, name):
    path = f"/api/kernels/{start(client, name=name)}/channels?token={client.token}"
    url = server.url.replace("http", "ws", 1) + path
    outcome = drive(their_python, "run_conformance.py", url, json.dumps(SAMPLES[name]))
    assert not outcome["failed"], "\n".join(outcome["failed"])
    assert (outcome["ran"], outcome["untried"]) == (12, BEYOND_THE_KERNEL[name])
