"""`kernelgate-client`: the SDK, installed without the server."""

import json
import shutil
import sys
import tomllib

import pytest

from kernelgate import __version__
from tests.cli.test_install import CHECKOUT, UV, run

PROGRAM = """
import importlib.util, pkgutil, sys
import kernelgate
from kernelgate.client import Client

assert importlib.util.find_spec("kernelgate.gateway") is None
for module in pkgutil.walk_packages(kernelgate.__path__, "kernelgate."):
    importlib.import_module(module.name)
with Client(*sys.argv[1:]) as client:
    [listed] = client.sessions(conversation_id="light", open=True)
    print(*(event.text for event in client.attach(listed.id).stream("print(6 * 7)")))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = tmp_path_factory.mktemp("repository")
    for folder in ("client", "kernelgate"):
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=lambda *_: ["__pycache__"])
    for file in ("LICENSE", "pyproject.toml"):
        shutil.copy(CHECKOUT / file, copy)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init",), ("add", "."), (*identity, "commit", "--message=test")):
        run("git", *command, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_is_at_most_15_packages_and_runs_a_cell(server, client, repository, tmp_path, source):
    target = f"git+file://{repository}#subdirectory=client"
    if source == "wheel":
        run(*UV, "build", "--python", sys.executable, "--out-dir", tmp_path, repository / "client")
        [target] = tmp_path.glob("*.whl")
    python = tmp_path / "venv/bin/python"
    run(*UV, "venv", "--python", sys.executable, tmp_path / "venv")
    run(*UV, "pip", "install", "--python", python, target)
    installed = json.loads(run(*UV, "pip", "list", "--python", python, "--format=json").stdout)
    assert len(installed) <= 15, installed
    assert {"name": "kernelgate-client", "version": __version__} in installed

    client.session(conversation_id="light")
    assert run(python, "-I", "-c", PROGRAM, server.url, client.token).stdout.split() == ["42"]


def test_its_lowest_versions_are_the_servers_which_are_tested():
    ours, servers = (
        tomllib.loads((CHECKOUT / folder / "pyproject.toml").read_text())["project"]
        for folder in ("client", ".")
    )
    assert set(ours["dependencies"]) <= set(servers["dependencies"])
    assert ours["requires-python"] == servers["requires-python"]
