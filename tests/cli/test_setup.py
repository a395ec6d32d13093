"""What `setup` installs by default, and what it keeps. Each test has a home of its own."""

import hashlib
import os
import platform
import socket

import pytest

from kernelgate import settings
from kernelgate.cli import main, setup
from kernelgate.errors import ConfigurationError, HostError
from kernelgate.sandbox import corruption, images, recipes, tools
from kernelgate.sandbox.install import debian, gvisor, host, image
from tests.sandbox.hosts import DEBIANS, DEFAULT, NEWER, bare_home, install, serving, stand_in


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Stand-ins take the place of the steps that need minutes, or that change the machine."""

    def bootstrap(root, options, mirror):
        stand_in(root / "usr/bin/runsc", DEBIANS)

    home = bare_home(tmp_path, monkeypatch)
    monkeypatch.setattr(debian, "bootstrap", bootstrap)
    monkeypatch.setattr(setup, "ensure_bundle", lambda *_: None)
    for step in ("ensure_user", "ensure_user_namespaces"):
        monkeypatch.setattr(host, step, lambda _: None)
    monkeypatch.setattr(host, "ensure_delegation", lambda: None)
    monkeypatch.setattr(corruption, "this_host", lambda: corruption.Host(frozenset(), "6.17.0"))
    umask = os.umask(0o022)
    yield home
    os.umask(umask)


@pytest.fixture
def mirror(home, tmp_path, monkeypatch):
    """A site on loopback with no release yet. The home keeps the usual image."""
    monkeypatch.setattr(setup, "ensure_image", lambda loaded, **_: images.chosen(loaded))
    (tmp_path / "site").mkdir()
    with serving(tmp_path / "site") as url:
        yield url


@pytest.fixture
def published(tmp_path):
    return tmp_path / "site/release" / gvisor.DEFAULT / platform.machine() / "runsc"


def pin(path, monkeypatch):
    digest = hashlib.sha512(path.read_bytes()).hexdigest()
    monkeypatch.setitem(gvisor.DEFAULT_SHA512, platform.machine(), digest)


def set_up(mirror, *words):
    """Gives the date of the runsc that a server would then prefer."""
    assert main.run(["setup", f"--gvisor-url={mirror}", *map(str, words)]) == 0
    return tools.find_runsc(settings.load()).date


def test_the_default_release_is_used_only_if_it_is_the_pinned_one_and_works_in_the_jail(
    mirror, published, monkeypatch, capsys
):
    install(published.parent, date=DEFAULT, broken=True)
    checksum = hashlib.sha512(published.read_bytes()).hexdigest()
    published.with_suffix(".sha512").write_text(f"{checksum}  runsc\n")
    assert set_up(mirror) == DEBIANS and "does not match its SHA-512" in capsys.readouterr().err

    pin(published, monkeypatch)
    assert set_up(mirror) == DEBIANS and "flag provided but not defined" in capsys.readouterr().err

    pin(install(published.parent, date=DEFAULT), monkeypatch)
    assert set_up(mirror) == DEFAULT and "cannot be tried" not in capsys.readouterr().err
    assert set_up(mirror) == DEFAULT and "downloading" not in capsys.readouterr().err


def test_debians_is_used_where_the_download_fails_unless_it_corrupts_memory_here(
    home, mirror, monkeypatch, capsys
):
    monkeypatch.setattr(gvisor, "_DEFAULT_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert set_up(url) == DEBIANS and "no answer for 0.1 s" in capsys.readouterr().err
    monkeypatch.setattr(gvisor, "_DEFAULT_TIMEOUT_S", 60)
    assert set_up(url) == DEBIANS and "cannot download" in capsys.readouterr().err
    assert set_up(mirror) == DEBIANS and "404" in capsys.readouterr().err

    affected = corruption.Host(frozenset({"amx_tile"}), "6.17.0")
    monkeypatch.setattr(corruption, "this_host", lambda: affected)
    with pytest.raises(HostError, match=r"Debian's can silently corrupt memory.*--gvisor-url"):
        set_up(mirror)


def test_the_operators_choice_of_runsc_outlasts_the_next_setup(
    mirror, published, tmp_path, monkeypatch
):
    monkeypatch.setattr(setup, "prove_runsc", lambda *_: None)
    pin(stand_in(published, DEFAULT), monkeypatch)
    earlier = stand_in(
        tmp_path / "site/release/20260105" / platform.machine() / "runsc", "20260105"
    )
    earlier.with_suffix(".sha512").write_text(hashlib.sha512(earlier.read_bytes()).hexdigest())
    assert set_up(mirror, "--gvisor=keep") == DEBIANS

    on_path = stand_in(tmp_path / "bin/runsc", NEWER)
    assert set_up(mirror) == NEWER
    stand_in(on_path, "20250106")
    assert set_up(mirror) == DEFAULT
    for choice, date in (("none", "20250106"), ("20260105", "20260105"), (DEFAULT, DEFAULT)):
        assert set_up(mirror, f"--gvisor={choice}") == set_up(mirror) == date


@pytest.fixture
def baked(home, tmp_path, monkeypatch):
    """Runs `setup` with tiny images, and gives the pip packages that the current one has."""

    def build(root, folders, mirror):
        for folder in ("etc/apt/apt.conf.d", "dev", "root", "tmp"):
            (root / folder).mkdir(parents=True)
        (root / "languages").write_text(" ".join(folder.parent.name for folder in folders))

    def run(*words):
        assert main.run(["setup", "--gvisor=keep", *map(str, words)]) == 0
        return images.chosen(settings.load()).baked.pip

    for link in (home / "images").iterdir():
        link.unlink()
    monkeypatch.setattr(image, "_build", build)
    monkeypatch.setattr(image, "_install", lambda *_: None)
    return run


def test_setup_without_a_config_reads_the_last_one(baked, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('packages.bake.pip = ["tqdm"]')
    assert baked("--config", config) == baked() == baked("--rebuild") == ["tqdm"]
    config.unlink()
    with pytest.raises(ConfigurationError, match=r"settings\.toml, which is gone"):
        baked()
    assert baked("--config", os.devnull) == baked() == []


def test_baked_packages_stay_when_no_settings_name_them(baked, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("KERNELGATE_PACKAGES__BAKE__PIP", '["tqdm"]')
        assert baked() == ["tqdm"]
    with pytest.raises(ConfigurationError, match=r"lack what was baked into it \(tqdm\)"):
        baked("--rebuild")
    assert baked() == ["tqdm"]

    monkeypatch.setattr(recipes, "PACKAGES", ("of-a-later-release",))
    with pytest.raises(ConfigurationError, match="must be built again"):
        baked()
    assert baked("--config", os.devnull) == []
