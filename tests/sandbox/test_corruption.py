"""Releases of gVisor that corrupt memory on some hosts are never run there."""

import subprocess
import sys

import pytest

from kernelgate.sandbox import tools
from kernelgate.sandbox.corruption import Host, bug_of
from tests.harness import Session
from tests.sandbox.hosts import DEBIANS, DEFAULT, bare_home, install

ON_AN_AMX_HOST = """
import sys
from kernelgate.cli.main import main
from kernelgate.sandbox import corruption

host = corruption.Host(frozenset({"amx_tile"}), sys.argv.pop(1))
corruption.this_host = lambda: host
main()
"""


def with_amx_under(linux):
    return sys.executable, "-c", ON_AN_AMX_HOST, linux


@pytest.mark.parametrize(
    ("release", "feature", "linux", "fixed_in"),
    [
        (DEBIANS, "amx_tile", "6.12.48+deb13-cloud-amd64", None),
        (DEBIANS, "amx_tile", "6.6.87.2-microsoft-standard-WSL2", None),
        (DEBIANS, "amx_tile", "6.13.0", "20260427"),
        (DEBIANS, "amx_tile", "6.17.0-1007-aws", "20260427"),
        (DEBIANS, "amx_tile", "6.18.34", "20260427"),
        (DEBIANS, "amx_tile", "6.18.35+deb14-amd64", None),
        (DEBIANS, "amx_tile", "6.19-rc1", "20260427"),
        (DEBIANS, "amx_tile", "7.0.0-15-generic", "20260427"),
        (DEBIANS, "amx_tile", "7.0.12", None),
        (DEBIANS, "amx_tile", "7.1.0", None),
        (DEBIANS, "avx512f", "6.17.0", None),
        ("20260420", "amx_tile", "6.17.0", "20260427"),
        ("20260427", "amx_tile", "6.17.0", None),
        (None, "amx_tile", "6.17.0", "20260427"),
        (None, "avx512f", "6.17.0", None),
        (DEBIANS, "sve", "6.1.0", "20241021"),
        ("20241021", "sve", "6.1.0", None),
    ],
)
def test_a_bug_needs_its_releases_its_cpu_and_its_linux(release, feature, linux, fixed_in):
    bug = bug_of(release, Host(frozenset({"fpu", feature}), linux))
    assert (bug and bug.fixed_in) == fixed_in


def test_after_an_upgrade_of_linux_not_even_a_sleeping_session_runs_on_an_affected_release(
    own_server, tmp_path, monkeypatch
):
    home = bare_home(tmp_path, monkeypatch)
    install(tools.own_runsc(home).parent, date=DEBIANS)
    server = own_server(command=with_amx_under("6.12.0"))
    session = server.client.session()
    session.value("x = open('kept.txt', 'w').write('kept')")
    assert server.stop() == 0

    server.command = with_amx_under("6.17.0")
    serve = [*server.command, "serve", "--port=0", f"--data-dir={server.data}"]
    refused = subprocess.run(serve, capture_output=True, text=True, timeout=200)
    assert refused.returncode == 1 and "can silently corrupt memory" in refused.stderr
    assert "Run `sudo kernelgate setup`" in refused.stderr

    install(tmp_path / "bin", date=DEFAULT)
    session = Session(server.start().client, session.id)
    assert "lose their variables when they wake" in server.log
    assert not session.versions()[0]["restorable"]
    woken = session.run("open('kept.txt').read()")
    assert (woken["result"], woken["kernel_state"]) == ("'kept'", "lost")
    assert "can silently corrupt memory" in woken["feedback"]
