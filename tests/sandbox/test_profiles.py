import pytest

from kernelgate import resources, settings
from kernelgate.errors import ConfigurationError
from kernelgate.sandbox import profile
from kernelgate.sandbox.profile import Profiles, UnknownProfile
from tests.harness import kernelgate

DEFAULT = resources.folder("jail_profiles") / "default"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / "profiles" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    return write


@pytest.fixture
def load(tmp_path):
    (tmp_path / "profiles").mkdir(exist_ok=True)
    return lambda **more: settings.load(
        jail_profiles=tmp_path / "profiles", data_dir=tmp_path / "data", **more
    )


def test_a_profile_holds_only_what_differs(write, load):
    write("web/access.toml", "network.hosts = ['example.org']")
    write("web/README.md", "For the research team.")
    write("slow/runsc.flags", (DEFAULT / "runsc.flags").read_text() + "--directfs=false\n")
    assert profile.names(load()) == ["default", "locked", "shared", "slow", "web"]
    profiles = Profiles(load())
    usual, web, slow = map(profiles.get, (None, "web", "slow"))
    assert (usual.proxied, web.proxied, slow.proxied) == (False, True, False)
    assert usual.digest == web.digest != slow.digest
    assert [p.name for p in profiles.distinct()] == ["default", "slow"]


def test_the_operators_default_lies_beneath_their_other_profiles(write, load):
    write("default/nsjail.cfg", (DEFAULT / "nsjail.cfg").read_text() + "# ours\n")
    write("web/access.toml", "")
    assert Profiles(load()).get("web").nsjail.endswith("# ours\n")


def test_a_profile_that_confines_the_guest_in_its_own_way_has_root_only_if_it_says_so(write, load):
    seccomp = (DEFAULT / "seccomp.json").read_text()
    write("web/access.toml", "")
    write("strict/seccomp.json", seccomp)
    write("rooted/seccomp.json", seccomp)
    write("rooted/sessions.toml", "root = true")
    assert {p.name for p in Profiles(load()) if not p.root} == {"locked", "strict"}
    write("default/sessions.toml", "root = false")
    assert {p.name for p in Profiles(load()) if p.root} == {"rooted"}


def test_an_unknown_profile_is_an_error_and_not_the_default(load):
    with pytest.raises(UnknownProfile, match="no jail profile 'gone'"):
        Profiles(load()).get("gone")
    with pytest.raises(UnknownProfile):
        Profiles(load()).get(str(DEFAULT))
    for name in ("gone", "..", "", "/no/such/folder"):
        with pytest.raises(ConfigurationError, match="There are: default"):
            Profiles(load(jail_profile=name))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("acess.toml", "", "acess.toml is not one of"),
        ("access.toml", "[network", "not valid TOML"),
        ("access.toml", "network.host = []", "network.host: Extra inputs"),
        ("access.toml", "network.hosts = ['https://example.org']", "is not like example.org"),
        ("access.toml", "network.private_ranges = ['10.0.0.1/8']", "private_ranges"),
        ("access.toml", "datasets = ['census']", "has no 'census'"),
        ("runs.toml", "share = true", "runs.toml: share: Extra inputs"),
        ("sessions.toml", "sudo = true", "sessions.toml: sudo: Extra inputs"),
        ("seccomp.json", "{", "Expecting property name"),
    ],
)
def test_a_broken_profile_is_an_error_that_names_it(write, load, name, text, cause):
    write(f"broken/{name}", text)
    with pytest.raises(ConfigurationError, match=f"broken.*{cause}"):
        Profiles(load())


def test_sharing_changes_nothing_for_sessions(load):
    usual, shared = map(Profiles(load()).get, (None, "shared"))
    assert (usual.shares_runs, shared.shares_runs) == (False, True)
    assert usual.confinement == shared.confinement


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"readonly": true', '"readonly": false', "root can be written to"),
        ('["ro", "rbind"]', '["rbind"]', "/srv is not `ro`"),
        ('"/srv"', '"/proc/srv"', "would hide /proc/srv"),
        ('"/dev/shm"', '"/run"', "their own /dev/shm"),
    ],
)
def test_a_guest_that_could_keep_a_runs_files_cannot_be_shared(write, load, old, new, cause):
    write("ours/guest.json.in", (DEFAULT / "guest.json.in").read_text().replace(old, new))
    Profiles(load())
    write("ours/runs.toml", "shared = true")
    with pytest.raises(ConfigurationError, match=f"ours.*{cause}"):
        Profiles(load())


def test_a_data_set_must_be_readable_and_apart_from_the_data_directory(tmp_path, load):
    (tmp_path / "closed").mkdir(mode=0o700)
    for datasets, cause in (
        ({"a": tmp_path}, "overlaps the data directory"),
        ({"a": tmp_path / "missing"}, "is no directory"),
        ({"a": tmp_path / "closed"}, "chmod"),
        ({"../a": tmp_path / "profiles"}, "a name has letters"),
    ):
        with pytest.raises(ConfigurationError, match=cause):
            Profiles(load(datasets=datasets))


def test_serve_proves_a_profile_that_no_key_uses_yet(tmp_path, write):
    write("weak/runsc.flags", (DEFAULT / "runsc.flags").read_text().replace("\n--oci-seccomp", ""))
    served = kernelgate(
        "serve", "--port=0", "--data-dir", tmp_path / "data", jail_profiles=tmp_path / "profiles"
    )
    assert served.returncode == 1
    assert "ptrace is denied, under the profile weak" in served.stderr
