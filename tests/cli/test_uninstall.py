"""`setup` and `uninstall`, on a home and a user that are the test's own."""

import os
import pwd
import subprocess
import uuid

import pytest

from kernelgate import settings
from kernelgate.cli import main, setup
from kernelgate.errors import HostError
from kernelgate.sandbox import tools
from kernelgate.sandbox.images import Images
from kernelgate.sandbox.install import changes, host, steps
from kernelgate.store import datadir


def exists(name):
    return any(user.pw_name == name for user in pwd.getpwall())


@pytest.fixture
def user(tmp_path, monkeypatch):
    usual, name = settings.load(), f"kgtest{uuid.uuid4().hex[:8]}"
    for folder in ("srv", "proc", "tmp"):
        (tmp_path / "image" / folder).mkdir(parents=True)
    chosen = {"home": tmp_path / "home", "user": name, "image": tmp_path / "image"}
    chosen |= {"runsc": tools.find_runsc(usual).path, "nsjail": tools.find_nsjail(usual)}
    for setting, value in chosen.items():
        monkeypatch.setenv(f"KERNELGATE_{setting.upper()}", str(value))
    # These would take minutes, or change what all of the machine shares.
    monkeypatch.setattr(setup, "ensure_bundle", lambda *_: None)
    monkeypatch.setattr(host, "ensure_user_namespaces", lambda _: None)
    monkeypatch.setattr(host, "ensure_delegation", lambda: None)
    umask = os.umask(0o022)
    yield name
    os.umask(umask)
    if exists(name):
        subprocess.run(["userdel", name], check=True)


@pytest.fixture
def home(tmp_path, user):
    assert main.run(["setup"]) == 0
    home = tmp_path / "home"
    for made in (f"images/{'a' * 64}/rootfs/file", "tools/runsc/runsc", f"notebook/{'b' * 16}/x"):
        (home / made).parent.mkdir(parents=True)
        (home / made).touch()
    return home


def listing(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_data_and_its_user_stay_until_they_are_asked_for(home, user):
    (home / "data/kernelgate.db").write_text("kept")
    before = listing(home)
    assert main.run(["uninstall", "--dry-run", "--delete-data"]) == 0
    assert listing(home) == before

    assert main.run(["uninstall"]) == 0
    assert listing(home) == {"data", "data/kernelgate.db", "pins", "setup.json", "setup.lock"}
    assert exists(user)
    assert main.run(["setup"]) == main.run(["uninstall", "--delete-data"]) == 0
    assert not home.exists() and not exists(user)
    assert main.run(["uninstall"]) == 0


def test_nothing_is_removed_while_a_server_runs(home, user, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    Images(home).pin(elsewhere, [])
    before = listing(home)
    for directory in (home / "data", elsewhere):
        with datadir.exclusive(directory), pytest.raises(HostError, match=f"using {directory}"):
            main.run(["uninstall"])
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=user, cwd="/") as gateway,
        pytest.raises(HostError, match=f"process {gateway.pid} is running as {user}"),
    ):
        main.run(["uninstall"])
    assert listing(home) == before
    assert main.run(["uninstall", "--delete-data"]) == 0
    assert elsewhere.exists() and exists(user)


def test_a_host_without_a_record_loses_only_what_setup_makes(home, user, tmp_path, capsys):
    (home / changes.RECORD).unlink()
    for own in ("settings.toml", "images/mine", "tools/runsc/notes"):
        (home / own).touch()
    (home / "images" / ("c" * 64)).symlink_to(tmp_path / "image")
    assert main.run(["uninstall"]) == 0
    folders = {"images", "tools", "tools/runsc"}
    assert listing(home) == {"settings.toml", "images/mine", "tools/runsc/notes", *folders}
    assert (tmp_path / "image/srv").exists() and not exists(user)
    assert "did not record" in capsys.readouterr().err


def test_a_user_and_a_home_that_were_there_before_stay(user, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    options = ["--system", f"--home-dir={home}/data", f"--shell={changes.NO_LOGIN}"]
    subprocess.run(["useradd", *options, user], check=True)
    assert main.run(["setup"]) == main.run(["uninstall", "--delete-data"]) == 0
    assert exists(user) and home.exists() and listing(home) == set()


def test_only_the_files_and_packages_that_setup_added_go(home, tmp_path, monkeypatch):
    programs, installed = tmp_path / "bin", tmp_path / "installed"
    for folder in (programs, installed):
        folder.mkdir()
    for name, script in {
        "apt-get": 'for word; do case $word in some-*) touch "$word";; esac; done',
        "dpkg-query": 'test -e "$3" && printf installed',
        "dpkg": 'test "$2" != some-needed && rm "$2"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\ncd {installed}\n{script}\n")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    (installed / "some-old").touch()
    with changes.recording(home, changes.read(settings.load())):
        steps.install_packages("some-old", "some-new", "some-needed")
        host._write(tmp_path / "drop-in.conf", "text", "for a reason")
    assert main.run(["uninstall"]) == 0
    assert listing(installed) == {"some-old", "some-needed"}
    assert not (tmp_path / "drop-in.conf").exists()
