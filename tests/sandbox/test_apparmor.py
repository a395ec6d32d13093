"""AppArmor's limit on user namespaces. Scripts stand in for the programs that change the host."""

import os
from pathlib import Path

import pytest

from kernelgate.cli.host import allow_user_namespaces
from kernelgate.sandbox import delegation
from kernelgate.sandbox.install import host

NSJAIL = Path("/tools/nsjail")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """A restricted host whose PATH has only these stand-ins. Each notes its name in `ran`."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for path, script in {
        tmp_path / "apparmor_parser": f"/bin/cp $3 {tmp_path}/loaded",
        folder / "apt-get": f"[ $1 = update ] || /bin/cp {tmp_path}/apparmor_parser {folder}",
        folder / "dpkg-query": "",
        folder / "unshare": 'shift 5; "$@"',
    }.items():
        path.write_text(f"#!/bin/sh\necho {path.name} >>{tmp_path}/ran\n{script}\n")
        path.chmod(0o755)
    (tmp_path / "restricted").write_text("1\n")
    monkeypatch.setenv("PATH", os.fspath(folder))
    monkeypatch.setattr(host, "USERNS_RESTRICTION", tmp_path / "restricted")
    monkeypatch.setattr(host, "APPARMOR_PROFILE", tmp_path / "profile")
    monkeypatch.setattr(host, "APPARMOR_INTERFACE", tmp_path / "interface")
    return folder


def test_setup_installs_the_parser_where_it_is_missing_and_loads_the_profile(programs, tmp_path):
    (tmp_path / "interface").mkdir()
    host.ensure_user_namespaces(NSJAIL)
    assert (tmp_path / "ran").read_text().split()[-2:] == ["apt-get", "apparmor_parser"]
    assert (tmp_path / "loaded").read_text() == (tmp_path / "profile").read_text()
    assert f'"{NSJAIL}"' in (tmp_path / "loaded").read_text()


def test_a_container_loads_the_profile_at_each_start(programs, tmp_path, monkeypatch):
    (tmp_path / "apparmor_parser").rename(programs / "apparmor_parser")
    monkeypatch.setattr(delegation, "booted_with_systemd", lambda: True)
    allow_user_namespaces(NSJAIL)
    assert not (tmp_path / "ran").exists()

    monkeypatch.setattr(delegation, "booted_with_systemd", lambda: False)
    allow_user_namespaces(NSJAIL)
    assert (tmp_path / "ran").read_text().split() == ["unshare", "apparmor_parser"]
    assert (tmp_path / "loaded").read_text() == host.apparmor_profile(NSJAIL)
