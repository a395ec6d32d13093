import shutil
import signal
from pathlib import Path

import pytest

from kernelgate import resources
from tests.harness import Session, eventually, kernelgate, receive_until


def assert_nothing_is_left(server, cgroup, pids, scratch):
    assert not any(path.exists() for path in (*cgroup.values(), *scratch))
    alive = [
        p for p in pids if (s := Path(f"/proc/{p}/stat")).exists() and ") Z" not in s.read_text()
    ]
    assert alive == []
    assert str(server.data) not in Path("/proc/self/mountinfo").read_text()


def test_sigterm_lets_a_cell_finish_and_variables_survive_the_restart(own_server):
    server = own_server(token="", drain_s=8)
    key = server.client.token
    finishing, endless = server.client.session(), server.client.session()
    finishing.start("import time; print('.', flush=True); time.sleep(2); x = 21")
    endless.start("import time; y = 5; print('.', flush=True); time.sleep(600)")
    left = server.cgroup(), server.sandbox_pids(), [server.data / "run"]

    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: server.client.get("/healthz").status_code == 503)
    assert finishing.submit("1").status_code == 503
    assert server.process.wait(120) == 0
    assert_nothing_is_left(server, *left)

    assert server.start().client.token == key
    finishing, endless = (Session(server.client, s.id) for s in (finishing, endless))
    assert [s.versions()[0]["status"] for s in (finishing, endless)] == ["ok", "interrupted"]
    ran = finishing.run("x * 2")
    assert (ran["result"], ran["kernel_state"], endless.value("y")) == ("42", "kept", "5")
    assert "Traceback" not in server.log


def test_after_kill_9_the_record_is_whole_and_nothing_runs_again(own_server):
    server = own_server(checkpoints__after_idle_s=3600, checkpoints__after_work_s=3600)
    session, idle = server.client.session(), server.client.session()
    idle.run("unsaved = 1")
    acknowledged = [session.run("runs = 0", checkpoint=True), session.run("print('two')")]
    server.client.put(f"{session.path}/files/upload", content="kept")
    with session.stream() as socket:
        code = "runs += 1; print('in flight'); import time; time.sleep(600)"
        flying = session.submit(code, idempotency_key="once").json()
        queued = session.submit("runs += 10").json()
        seen = receive_until(socket, "execution_done") + receive_until(socket, "execution_done")
        seen += receive_until(socket, "stream")
    left = (
        server.cgroup(),
        server.sandbox_pids(),
        [p for p in server.data.glob("run/*") if p.is_dir()],
    )

    client = server.restart(signal.SIGKILL).client
    assert_nothing_is_left(server, *left)
    session = Session(client, session.id)
    assert [session.get(f"/versions/{n}")["execution"] for n in (1, 2)] == acknowledged
    lost = session.run(code, idempotency_key="once")
    assert (lost["id"], lost["status"], lost["version"]) == (flying["id"], "lost", 3)
    assert lost["stdout"].startswith("in flight")
    assert (client.finish(queued)["status"], client.finish(queued)["version"]) == ("lost", None)

    after = session.run("runs, open('upload').read()")
    assert (after["result"], after["state_change"]["missing_versions"]) == ("(0, 'kept')", [2, 3])
    assert Session(client, idle.id).run("1")["kernel_state"] == "lost"
    with session.stream(after=seen[-1]["seq"]) as socket:
        seen += receive_until(socket, "execute_result")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))


def test_a_second_server_leaves_the_first_ones_data_alone(server, session):
    session.run("x = 1")
    second = kernelgate("serve", "--port=0", "--data-dir", server.data)
    assert second.returncode == 1 and "another server" in second.stderr
    assert session.value("x") == "1"


@pytest.mark.parametrize(
    ("file", "old", "new", "layer"),
    [
        ("runsc.flags", "\n--oci-seccomp", "", "seccomp"),
        ("guest.json.in", '"uid": 1000', '"uid": 0', "guest user"),
        ("guest.json.in", '"size=${disk_mb}m", "mode=0755"', '"mode=0755"', "disk"),
    ],
)
def test_serve_refuses_to_start_without_a_layer(tmp_path, file, old, new, layer):
    profile = shutil.copytree(resources.folder("jail_profiles") / "default", tmp_path / "profile")
    (profile / "sessions.toml").unlink()
    (profile / file).write_text((profile / file).read_text().replace(old, new))
    served = kernelgate("serve", "--port=0", "--data-dir", tmp_path / "data", jail_profile=profile)
    assert served.returncode == 1 and "ready" not in served.stdout
    assert f"{layer}: not true" in served.stderr or "did not run" in served.stderr


def test_serve_names_a_profile_under_which_root_does_not_work(tmp_path):
    profile = shutil.copytree(resources.folder("jail_profiles") / "default", tmp_path / "profile")
    seccomp = (profile / "seccomp.json").read_text()
    (profile / "seccomp.json").write_text(seccomp.replace('"bpf"', '"setgroups"'))
    served = kernelgate("serve", "--port=0", "--data-dir", tmp_path / "data", jail_profile=profile)
    assert served.returncode == 1 and "not true that a sandbox with root works" in served.stderr
    assert "`root = false`" in served.stderr


def test_a_small_host_lowers_the_defaults_that_the_operator_did_not_set(own_server):
    server = own_server(memory_mb=2000, limits__default__disk_mb=4096)
    limits = server.client.session().get()["limits"]
    assert (limits["memory_mb"], limits["processes"], limits["disk_mb"]) == (768, 192, 4096)
    assert "limits.default.memory_mb = 768" in server.log
    assert "interactive_limits.disk_mb = 768" in server.log
    assert "limits.default.disk_mb" not in server.log


@pytest.mark.parametrize(
    ("setting", "named"),
    [("runsc", "runsc"), ("nsjail", "nsjail"), ("image", "image")],
)
def test_a_missing_tool_stops_serve_and_fails_doctor(tmp_path, setting, named):
    for command in ("serve", "doctor"):
        ran = kernelgate(
            command, "--data-dir", tmp_path / "data", **{setting: tmp_path / "missing"}
        )
        assert ran.returncode == 1 and named in ran.stdout + ran.stderr
        assert "Traceback" not in ran.stderr


def test_doctor_proves_every_layer_beside_a_running_server(session):
    session.run("x = 1")
    ran = kernelgate("doctor", memory_mb=2000)
    assert "limits.default.memory_mb = 768" in ran.stdout
    assert ran.returncode == 0, ran.stdout + ran.stderr
    proved = {line[5:18].strip() for line in ran.stdout.splitlines() if line.startswith("ok")}
    assert proved >= {
        "gVisor",
        "nsjail",
        "seccomp",
        "network",
        "memory",
        "CPU",
        "processes",
        "disk",
        "as root",
        "layers",
        "python",
    }
    assert session.value("x") == "1"
