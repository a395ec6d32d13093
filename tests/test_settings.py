import pytest

from kernelgate import settings
from kernelgate.errors import ConfigurationError
from kernelgate.settings import small_hosts

TEXT = 'port = 1\nhost = "é"\n[limits.default]\nmemory_mb = 512\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "s.toml").write_text(TEXT, encoding, newline=newline)
    loaded = settings.load(tmp_path / "s.toml")
    assert (loaded.port, loaded.host, loaded.limits.default.memory_mb) == (1, "é", 512)


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text(TEXT)
    monkeypatch.setenv("KERNELGATE_PORT", "2")
    monkeypatch.setenv("KERNELGATE_HOST", "b")
    monkeypatch.setenv("KERNELGATE_LIMITS__DEFAULT__CPUS", "0.5")
    loaded = settings.load(tmp_path / "s.toml", port=3, host=None)
    default = loaded.limits.default
    assert (loaded.port, loaded.host) == (3, "b")
    assert (default.cpus, default.memory_mb, default.timeout_s) == (0.5, 512, 60)


@pytest.mark.parametrize(
    ("raw", "named"),
    [
        (b"prot = 1", "prot"),
        (b"port = 'many'", "port"),
        (b"host = ''", "host"),
        (b"port = ", "not valid TOML"),
        (b"port = 1\nhost = '\xe9'", "not UTF-8 at line 2"),
        ("port = 1".encode("utf-16"), "Save it as UTF-8"),
        (b"[limits.default]\nmemory_mb = 0", "limits.default.memory_mb"),
        (b"[limits.default]\nmemory_mb = 999999", "memory_mb is not between"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, raw, named):
    (tmp_path / "s.toml").write_bytes(raw)
    with pytest.raises(ConfigurationError, match=named):
        settings.load(tmp_path / "s.toml")


def test_a_default_that_is_not_set_follows_a_lower_ceiling(monkeypatch):
    monkeypatch.setenv("KERNELGATE_LIMITS__CEILING__DISK_MB", "512")
    loaded = settings.load(budget={"ceiling": {"iterations": 100}})
    assert (loaded.limits.default.disk_mb, loaded.budget.default.iterations) == (512, 100)
    with pytest.raises(ConfigurationError, match="disk_mb is not between"):
        settings.load(limits={"default": {"disk_mb": 1024}})


@pytest.mark.parametrize(
    ("memory_mb", "expected"),
    [(12000, (2048, 4096, 512)), (6000, (2048, 2368, 512)), (300, (256, 256, 64))],
)
def test_default_limits_fit_the_memory_for_sandboxes(memory_mb, expected):
    fitted, notice = small_hosts.fitted(settings.load(), memory_mb)
    for limits in (fitted.limits.default, fitted.interactive_limits):
        assert (limits.memory_mb, limits.disk_mb, limits.processes) == expected
    assert (notice is None) == (memory_mb == 12000)


def test_a_small_host_lowers_no_default_beneath_its_floor():
    fitted, _ = small_hosts.fitted(settings.load(limits={"floor": {"memory_mb": 512}}), 300)
    assert fitted.limits.default.memory_mb == 512
