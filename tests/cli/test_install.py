"""The package works away from the checkout, however it was installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelgate import settings
from kernelgate.sandbox import images

CHECKOUT = Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    ran = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed."""
    copy = tmp_path_factory.mktemp("repository")
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in run("git", "-c", "safe.directory=*", *listing, cwd=CHECKOUT).stdout.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init",), ("add", "."), (*identity, "commit", "--message=test")):
        run("git", *command, cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_setup_and_serve_run_the_main_job(own_server, repository, tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    target = f"git+file://{repository}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
        [target] = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = (sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python")
    run(*pip, "install", "--no-compile", target)
    command = tmp_path / "venv/bin/kernelgate"

    before = images.chosen(settings.load())
    printed = run(command, "setup", "--gvisor=keep", cwd=tmp_path).stderr
    assert "Ready" in printed and "installing" not in printed
    assert images.chosen(settings.load()) == before

    client = own_server(command=(command,)).client
    client.execute("x = 21", conversation_id="c")
    assert client.execute("x * 2", conversation_id="c")["result"] == "42"
    for path in ("/", "/.well-known/ai-plugin.json"):
        assert client.get(path).status_code == 200


def test_setup_installs_the_tools_into_an_empty_home_and_takes_an_operators_image(
    own_server, tmp_path
):
    chosen = {"home": tmp_path / "home", "image": images.chosen(settings.load()).root}
    env = {
        **os.environ,
        **{f"KERNELGATE_{name.upper()}": str(path) for name, path in chosen.items()},
    }
    printed = run(sys.executable, "-m", "kernelgate", "setup", env=env).stderr
    assert f"creating {tmp_path / 'home'}" in printed and "runtime image" not in printed
    assert own_server(**chosen).client.execute("6 * 7")["result"] == "42"
