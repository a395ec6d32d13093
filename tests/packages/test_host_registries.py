"""`--packages` finds the registries that the host's own tools use."""

import os

import pytest

from kernelgate import settings
from kernelgate.errors import ConfigurationError
from kernelgate.settings.host_registries import with_host_registries

SOURCES = """
deb https://vendor.example.org/apt bookworm main
deb http://debian.example.org/debian bookworm main
deb http://debian.example.org/debian bookworm-updates main
deb http://debian.example.org/fixes bookworm-security main
"""


@pytest.fixture
def find(tmp_path, monkeypatch):
    """Returns the settings that are found on a host with these files in the user's home."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "NPM_", "GO", "XDG_", "NETRC", "SUDO_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    apt = f'Dir::Etc::SourceList "{tmp_path}/sources"; Dir::Etc::SourceParts "/dev/null";'

    def find(files, **packages):
        for name, text in {"apt.conf": apt, "sources": "", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return with_host_registries(settings.load(packages={"from_host": True, **packages}))

    return find


def urls(mirror, section=""):
    return [url.get_secret_value() for url in mirror.urls_for(section)]


def test_each_tools_registry_is_found_with_its_login(find, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "to/ken")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://own.example.org/simple")
    found = find(
        {
            ".config/pip/pip.conf": "[global]\nindex_url = https://pypi.example.org/simple",
            ".netrc": "machine own.example.org login me password p@ss",
            ".npmrc": "registry=https://npm.example.org/\n@corp:registry=https://own.example.org/n/\n"
            "//own.example.org/:_authToken=${NPM_TOKEN}",
            ".config/go/env": "GOPROXY=https://go.example.org,direct\nGOPRIVATE=example.org/*",
            "sources": SOURCES,
        }
    )
    packages, private = found.packages, "https://me:p%40ss@own.example.org/simple"
    assert urls(packages.pip) == [private, "https://pypi.example.org/simple"]
    assert urls(packages.npm, "lodash") == ["https://npm.example.org/"]
    assert urls(packages.npm, "@corp") == ["https://:to%2Fken@own.example.org/n/"]
    assert (urls(packages.go), packages.go.unchecked) == (
        ["https://go.example.org"],
        ["example.org/*"],
    )
    assert urls(packages.apt, "debian") == ["http://debian.example.org/debian/"]
    assert urls(packages.apt, "debian-security") == ["http://debian.example.org/fixes/"]
    assert {private, *urls(packages.npm, "@corp")} <= {*found.secret_values()}


def test_the_operators_settings_stay_and_a_tool_that_is_off_gets_no_mirror(find, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    found = find({}, npm={"url": "https://npm.example.org"}, go={"allow": ["golang.org/x"]})
    assert list(found.packages.mirrors) == ["npm", "go", "apt"]
    assert urls(found.packages.npm) == found.secret_values() == ["https://npm.example.org"]
    assert urls(found.packages.go) == ["https://proxy.golang.org"]
    assert found.packages.go.allow == ["golang.org/x"]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({".pip/pip.conf": "index-url = https://me:hidden@a"}, "pip.conf cannot be parsed"),
        ({".npmrc": "registry=ftp://me:hidden@a"}, "setting for npm.url"),
    ],
)
def test_a_broken_setting_is_named_without_its_password(find, files, problem):
    with pytest.raises(ConfigurationError, match=problem) as raised:
        find(files)
    assert "hidden" not in str(raised.value)
