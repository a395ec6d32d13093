"""Choosing a runsc, and keeping the one that a checkpoint needs."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from kernelgate.sandbox import releases, tools
from tests.cluster.engines import query
from tests.cluster.fleet import Cluster, Worker
from tests.harness import Session, eventually, kernelgate
from tests.sandbox.hosts import NEWER, bare_home, install, real_runsc

COMPLAINT = "flag provided but not defined: -ignore-cgroups"


@pytest.fixture
def home(tmp_path, monkeypatch):
    return bare_home(tmp_path, monkeypatch)


def kept(directory):
    return sorted(runsc.date for runsc in releases.Releases(directory / "gvisor"))


def sidecars_in_use(server):
    """What each jail has beside its runsc."""
    seen = set()
    for pid in server.sandbox_pids():
        with contextlib.suppress(OSError):
            seen.add(Path(f"/proc/{pid}/root/gvisor-bin/sidecar").read_text())
    return seen


def test_an_upgrade_in_place_costs_no_session_its_variables(own_server, home, tmp_path):
    old = real_runsc().date
    install(tmp_path / "bin")
    server = own_server()
    session = server.client.session()
    session.value("x = 21")
    session.do("hibernate")
    install(tmp_path / "bin", date=NEWER)
    assert session.value("x += 1; x") == "22"

    session = Session(server.restart().client, session.id)
    assert session.value("x") == "22"
    assert (sidecars_in_use(server), kept(server.data)) == ({old}, [old, NEWER])
    session.do("restart")
    session.value("1")
    assert sidecars_in_use(server) == {NEWER}
    server.admin("backup", tmp_path / "backup")
    assert kept(tmp_path / "backup") == [old, NEWER]


def test_an_old_runsc_goes_with_its_last_checkpoint_or_when_forbidden(own_server, home, tmp_path):
    install(tmp_path / "bin")
    server = own_server()
    session = server.client.session()
    session.value("x = 21")
    install(tmp_path / "bin", date=NEWER)
    session = Session(server.restart(oldest_runsc=NEWER).client, session.id)
    after = session.run("x")
    assert after["kernel_state"] == "lost" and "no longer allowed" in after["feedback"]
    server.client.purge_made()
    assert kept(server.restart().data) == [NEWER]


def test_a_checkpoint_of_the_first_release_finds_its_runsc_on_the_host(own_server, home, tmp_path):
    install(tools.own_runsc(home).parent)
    server = own_server()
    session = server.client.session()
    session.value("x = 21")
    assert server.stop() == 0
    shutil.rmtree(server.data / "gvisor")
    with contextlib.closing(sqlite3.connect(server.data / "kernelgate.db")) as db, db:
        db.execute("UPDATE checkpoints SET runtime = json_remove(runtime, '$.build')")

    install(tmp_path / "bin", date=NEWER)
    assert Session(server.start().client, session.id).value("x") == "21"
    assert kept(server.data) == [real_runsc().date, NEWER]


def test_a_runsc_that_fails_is_passed_over_unless_it_was_named(own_server, home, tmp_path):
    install(tools.own_runsc(home).parent)
    broken = install(tmp_path / "bin", date=NEWER, broken=True)
    server = own_server()
    assert "passing over" in server.log and COMPLAINT in server.log
    assert kept(server.data) == [real_runsc().date]

    [verdicts] = home.glob("pins/.verdicts-*")
    remembered = verdicts.read_text()
    (tmp_path / "a.py").write_text("print(6 * 7)")
    assert kernelgate("run", tmp_path / "a.py").stdout == "42\n"
    assert verdicts.read_text() == remembered

    named = kernelgate("serve", "--port=0", "--data-dir", tmp_path / "data", runsc=broken)
    assert named.returncode == 1 and COMPLAINT in named.stderr


def test_a_server_that_cannot_restore_starts_only_without_undo(own_server, home, tmp_path):
    install(tools.own_runsc(home).parent, restores=False)
    refused = kernelgate("serve", "--port=0", "--data-dir", tmp_path / "data")
    assert refused.returncode == 1 and "cannot be saved and restored" in refused.stderr
    assert "KERNELGATE_CHECKPOINTS__ENABLED=false" in refused.stderr

    session = own_server(checkpoints__enabled=False).client.session()
    assert session.value("6 * 7") == "42"
    assert not session.versions()[0]["restorable"]


def test_after_an_upgrade_that_fails_the_server_goes_on_as_before(own_server, home, tmp_path):
    install(tmp_path / "bin")
    server = own_server()
    install(tmp_path / "bin", date=NEWER, broken=True)
    assert server.restart().client.execute("6 * 7")["result"] == "42"
    assert COMPLAINT in server.log


def test_a_worker_with_a_newer_runsc_fetches_the_one_that_a_session_slept_on(home, tmp_path):
    install(tmp_path / "bin")
    cluster = Cluster(tmp_path, pool__templates=False)
    try:
        session = cluster.start().client.session()
        session.value("x = 21")
        published = "SELECT name FROM records WHERE kind = 'runtime-runsc'"
        eventually(lambda: query(cluster.settings["database_url"], published))
        assert cluster.worker.stop() == 0

        install(tmp_path / "bin", date=NEWER)
        (tmp_path / "newcomer").mkdir()
        cluster.worker = Worker(tmp_path / "newcomer", **cluster.settings).start()
        assert session.value("x * 2") == "42"
        assert session.versions()[0]["restorable"]
        assert kept(cluster.worker.data) == [real_runsc().date, NEWER]
    finally:
        assert cluster.stop() == 0
