"""What `setup` downloads: a release of gVisor, and Debian's keys. The servers are on loopback."""

import hashlib
import io
import lzma
import platform
import re
import subprocess
import tarfile
from functools import partial
from pathlib import Path

import pytest

from kernelgate import settings
from kernelgate.cli.setup import prove_runsc
from kernelgate.errors import ConfigurationError, HostError
from kernelgate.sandbox import releases, tools
from kernelgate.sandbox.install import binaries, gvisor, keyring
from tests.sandbox.hosts import NEWER, bare_home, install, serving

STAND_IN = b"#!/bin/sh\necho runsc version release-%s.0\n"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    with serving(tmp_path / "site") as url:
        yield url


@pytest.fixture
def publish(tmp_path):
    def put(release, name, data):
        folder = tmp_path / "site/release" / release / platform.machine()
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        (folder / f"{name}.sha512").write_text(f"{hashlib.sha512(data).hexdigest()}  {name}\n")
        return folder / name

    return put


@pytest.fixture
def home(tmp_path, monkeypatch):
    return bare_home(tmp_path, monkeypatch)


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2", compresslevel=1) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def fetch(name, site, prove=lambda _: None):
    binaries.install_release(settings.load(), gvisor.release_name(name), site, prove)
    return tools.find_runsc(settings.load())


def test_a_release_is_installed_with_its_sidecars_and_nothing_else(home, site, publish, tmp_path):
    files = {"runsc": STAND_IN % b"20260928", "./gvisor-bin/gvisor_sentry": b"sentry"}
    files |= {"containerd-shim-runsc-v1": b"", "../out": b"", "gvisor-bin/link": str(tmp_path)}
    publish("latest", "gvisor.tar.bz2", archive(files))
    runsc = fetch("latest", site)
    assert runsc.version == "release-20260928.0"
    found = {str(path.relative_to(runsc.path.parent)) for path in runsc.path.parent.rglob("*")}
    assert found == {"runsc", "version", "gvisor-bin", "gvisor-bin/gvisor_sentry"}
    assert not [*tmp_path.rglob("out")]

    for date in ("20250106", "20250113", "20250120"):
        publish(f"{date}.0", "runsc", STAND_IN % date.encode())
        assert fetch(f"release-{date}.0", site).date == date
    assert {runsc.date for runsc in releases.installed(home)} == {
        "20250106",
        "20250113",
        "20250120",
    }
    binaries.forget_release(settings.load())
    assert tools.runsc_paths(settings.load()) == []


def test_a_release_that_is_not_what_was_asked_for_changes_nothing(home, site, publish):
    publish("20260105", "runsc", STAND_IN % b"20260105")
    before = fetch("20260105", site)
    publish("20260901", "gvisor.tar.bz2", archive({"runsc": b""})).write_bytes(b"tampered with")
    publish("20260902", "gvisor.tar.bz2", b"no archive")
    publish("20260903", "gvisor.tar.bz2", archive({"readme": b""}))
    publish("20260904", "runsc", STAND_IN % b"20250101")
    for name, cause in {
        "20260901": "does not match its SHA-512",
        "20260902": "cannot unpack",
        "20260903": "holds no runsc",
        "20260904": "says that it is release-20250101.0",
        "20260905": "there is no gVisor release 20260905",
        "20230101": "the oldest that works",
        "../master": "give `latest`",
    }.items():
        with pytest.raises((HostError, ConfigurationError), match=cause):
            fetch(name, site)
    assert tools.find_runsc(settings.load()) == before
    assert len([*before.path.parents[1].iterdir()]) == len(("its folder", "current", "source"))


def test_a_release_is_tried_in_the_jail_before_it_is_used(home, site, publish, tmp_path):
    prove = partial(prove_runsc, config=None)
    publish(NEWER, "runsc", install(tmp_path / "a", date=NEWER, broken=True).read_bytes())
    with pytest.raises(HostError, match="flag provided but not defined"):
        fetch(NEWER, site, prove)
    working = install(tmp_path / "b", date=NEWER).parent
    files = {str(p.relative_to(working)): p.read_bytes() for p in working.rglob("*") if p.is_file()}
    publish(NEWER, "gvisor.tar.bz2", archive(files))
    assert fetch(NEWER, site, prove).date == NEWER


def offer_keys(tmp_path, keys):
    package, mirror = tmp_path / "package", tmp_path / "site"
    name = "pool/main/d/debian-archive-keyring/debian-archive-keyring_1_all.deb"
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    control = "Package: keys\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: keys\n"
    for path, data in {
        package / "DEBIAN/control": control.encode(),
        package / "usr/share/keyrings/debian-archive-trixie-automatic.pgp": keys,
        mirror / name: b"",
        mirror / f"dists/trixie/main/binary-{architecture}/Packages.xz": lzma.compress(
            f"Package: debian-archive-keyring\nFilename: {name}\n".encode()
        ),
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    subprocess.run(["dpkg-deb", "--build", package, mirror / name], check=True)


def test_only_keys_with_the_known_fingerprints_are_taken_from_a_mirror(site, tmp_path, monkeypatch):
    gpg = ["gpg", "--batch", "--no-autostart", f"--homedir={tmp_path}", "--with-colons"]

    def fingerprints(path):
        listed = subprocess.check_output([*gpg, "--show-keys", path], text=True)
        return re.findall(r"^pub:.*\nfpr:+(\w+):", listed, re.M)

    # Whichever keys this host has stand in for Debian's and for a stranger's.
    hosts = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
    wanted, *strangers = fingerprints(hosts)
    assert strangers
    offer_keys(tmp_path, hosts.read_bytes())
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(keyring, "FINGERPRINTS", {wanted})
    assert fingerprints(keyring.fetch(site, "trixie", tmp_path / "first")) == [wanted]
    monkeypatch.setattr(keyring, "FINGERPRINTS", {wanted, "0" * 40})
    with pytest.raises(HostError, match="lacks Debian's keys for trixie"):
        keyring.fetch(site, "trixie", tmp_path / "second")
