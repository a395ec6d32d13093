"""Root in a session: what it can do, what undoes it, and what it still cannot do."""

import ast
import errno
import platform
import uuid

from kernelgate import resources, settings
from kernelgate.client import Client
from kernelgate.sandbox import images
from tests.gateway.test_terminal import closing, until
from tests.harness import Session, eventually, refusal

DEFAULT = resources.folder("jail_profiles") / "default"
CALLS = {
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "unshare": (272, 97),
    "setns": (308, 268),
    "ptrace": (101, 117),
    "init_module": (175, 105),
}
CPU = ("x86_64", "aarch64").index(platform.machine())


def shell(session, command, **fields):
    return session.do("commands", command=command, wait_s=60, **fields)


def output(session, command, **fields):
    ran = shell(session, command, **fields)
    assert ran["exit_code"] == 0, ran["feedback"]
    return ran["stdout"].strip()


def sleepers(session):
    return shell(session, "pgrep -cx sleep")["stdout"].strip()


def test_sudo_runs_a_command_as_root_and_ends_as_it_does(session):
    assert session.run("!id -un; sudo id -un")["stdout"].split() == ["sandbox", "root"]
    assert output(session, "sudo sh -c 'pwd; echo $HOME $SUDO_USER'", cwd="/tmp").split() == [
        "/tmp",
        "/root",
        "sandbox",
    ]
    assert output(session, "sudo tee /etc/motd >/dev/null; cat /etc/motd", stdin="hi") == "hi"
    assert output(session, "sudo mkdir /workspace && stat -c %U /workspace") == "root"
    assert "Permission denied" in shell(session, "touch /workspace/a")["stderr"]
    assert output(session, "sudo chown sandbox /workspace && touch /workspace/a") == ""
    assert output(session, "sudo sudo -u nobody sudo -V | cut -c-4") == "Sudo"
    for command, code, said in (
        ("sudo sh -c 'echo no >&2; exit 7'", 7, "no"),
        ("sudo sh -c 'kill -TERM $$'; exit $?", 143, ""),
        ("sudo absent", 1, "absent: command not found"),
        ("sudo -u absent id", 1, "unknown user absent"),
        ("sudo --absent id", 1, "usage: sudo"),
        ("sudo -u nobody sudo id", 1, "sudo:"),
    ):
        ran = shell(session, command)
        assert (ran["exit_code"], said in ran["stderr"]) == (code, True), ran["feedback"]


def test_sudo_passes_a_secret_on_only_if_asked_and_it_stays_hidden(client):
    secret = uuid.uuid4().hex
    session = client.session(secrets={"TOKEN": secret})
    assert output(session, "sudo sh -c 'echo ${#TOKEN}'") == "0"
    for fields in ({"command": "sudo -E env"}, {"command": "env", "user": "root"}):
        shown = output(session, **fields)
        assert "\nTOKEN=" in f"\n{shown}" and secret not in shown


def test_signals_interrupts_and_timeouts_reach_what_root_runs(session):
    trap = "trap 'echo got; exit 5' USR1; touch /tmp/ready; while :; do sleep 0.05; done"
    signalled = f'sudo sh -c "{trap}" & until [ -e /tmp/ready ]; do sleep 0.05; done'
    assert output(session, f"{signalled}; kill -USR1 $!; wait $!; echo $?") == "got\n5"

    running = session.start("kept = 1\n!sudo sh -c 'echo started; exec sleep 600'")
    session.do("interrupt")
    assert session.client.finish(running)["kernel_state"] == "kept"
    eventually(lambda: sleepers(session) == "0")

    stubborn = "sh -c \"trap '' INT TERM; sleep 600\""
    for fields in ({"command": f"sudo {stubborn}"}, {"command": stubborn, "user": "root"}):
        ran = shell(session, **fields, timeout_s=1)
        assert (ran["status"], ran["kernel_state"]) == ("timeout", "kept")
        assert sleepers(session) == "0"

    started = session.post("commands", command="sudo sleep 600", background=True).json()
    eventually(lambda: sleepers(session) == "1")
    session.client.delete(f"{session.path}/commands/{started['id']}")
    assert (sleepers(session), session.value("kept")) == ("0", "1")


def test_a_command_runs_as_the_user_that_it_names(server, session):
    with Client(server.url, server.client.token) as sdk:
        commands = sdk.attach(session.id).commands
        assert commands.run("useradd -m ada", user="root").exit_code == 0
        assert commands.run("id -un; cd; pwd; touch a", user="ada").stdout == "ada\n/home/ada\n"
        assert commands.wait(commands.start("id -u", user="root").id).stdout == "0\n"
        assert commands.run("sudo id -u", user="ada").exit_code == 1
        commands.run("sudo usermod -aG sudo ada")
        assert commands.run("sudo id -u", user="ada").stdout == "0\n"
        with commands.terminal(user="ada") as terminal:
            terminal.write("echo is-$(id -un); exit\n")
            assert b"is-ada" in b"".join(terminal)
    for background in (False, True):
        ran = shell(session, "touch /tmp/ran", user="absent", background=background)
        assert ran["exit_code"] == 126 and "unknown user absent" in ran["stderr"]
    assert shell(session, "test -e /tmp/ran")["exit_code"] == 1
    for user in ("", "a\0b", "a" * 300):
        refusal(session.post("commands", command="id", user=user), 422, "invalid_field")
    assert "sudo -EH -u ada bash -c" in session.client.get(f"{session.path}/notebook").text


def test_a_terminal_has_sudo_and_dev_tty(client, session):
    with client.socket(f"{session.path}/terminal") as socket:
        for keys, expected in (
            (b"echo tty-$((6*7)) >/dev/tty\n", rb"tty-42"),
            (b"sudo sh -c 'echo tty-$(id -u) >/dev/tty'\n", rb"tty-0"),
            (b"sudo sh -c 'echo ask-$((1+1)); read a; echo got-$a'\n", rb"ask-2"),
            (b"yes\n", rb"got-yes"),
            (b"sudo sh -c 'echo nap-$((1+2)); exec sleep 600'\n", rb"nap-3"),
            (b"\x03", rb"\$ "),
            (b"echo code-$?\n", rb"code-130"),
            (b"sudo -i\n", rb"# "),
            (b"echo $(id -un)-in-$PWD; exit 4\n", rb"(?s)root-in-/root.*\$ "),
            (b"echo code-$?\n", rb"code-4"),
        ):
            socket.send(keys)
            until(socket, expected)
    with client.socket(f"{session.path}/terminal?user=absent") as socket:
        until(socket, b"unknown user absent")


def test_a_session_sees_its_own_memory_and_has_room_for_threads(client):
    session = client.session(limits={"memory_mb": 512})
    assert session.value("import psutil; psutil.virtual_memory().total >> 20") == "512"
    code = """
import concurrent.futures, threading
barrier = threading.Barrier(100)
with concurrent.futures.ThreadPoolExecutor(100) as pool:
    arrived = set(pool.map(lambda _: barrier.wait(50), range(100)))
len(arrived)
"""
    assert session.value(code) == "100"


def test_a_rollback_undoes_the_loss_of_the_system_which_nobody_else_sees(client):
    session, neighbour = client.session(), client.session()
    good = session.run("kept = 1", checkpoint=True)["version"]
    wipe = "echo x >/marker; echo x >>/etc/passwd; rm -rf /usr"
    assert session.run(f"!sudo sh -c '{wipe}'")["kernel_state"] == "kept"
    assert session.value("import os; os.path.exists('/usr/bin'), kept") == "(False, 1)"
    assert shell(session, "true")["exit_code"] == 126

    image = images.chosen(settings.load()).root
    assert (image / "usr/bin/env").exists() and not (image / "marker").exists()
    assert not (image / "etc/passwd").read_text().endswith("x\n")
    assert output(neighbour, "test ! -e /marker && ls /usr/bin/env") == "/usr/bin/env"

    session.do("rollback", version=good)
    assert output(session, "test ! -e /marker && sudo env id -u") == "0"
    assert session.value("kept") == "1"


def test_root_lifts_no_limit_and_no_filter(session):
    numbers = [pair[CPU] for pair in CALLS.values()]
    code = f"""
import ctypes, os, resource, stat
libc = ctypes.CDLL(None, use_errno=True)
found = [libc.syscall(number, 0, 0, 0, 0, 0) and ctypes.get_errno() for number in {numbers}]
for attempt in (
    lambda: libc.setrlimit(resource.RLIMIT_NOFILE, (ctypes.c_long * 2)(9999, 9999)),
    lambda: libc.mknod(b'/device', stat.S_IFCHR | 0o600, os.makedev(1, 3)),
    lambda: libc.kill(1, 9),
):
    found.append(attempt() and ctypes.get_errno())
os.mkfifo('/fifo')
print(found)
"""
    found = ast.literal_eval(output(session, "python3 -", stdin=code, user="root"))
    assert found == [errno.EPERM] * (len(CALLS) + 3)
    for path in ("/srv/kernelgate/guest/relay.py", "/proc/sys/kernel/hostname", "/sys/new"):
        assert shell(session, f"echo >>{path}", user="root")["exit_code"] == 1, path
    assert output(session, "find /srv/host /sys/fs/cgroup -type f 2>&-; true", user="root") == ""


def test_root_can_kill_only_its_own_session_which_comes_back(client):
    session, neighbour = client.session(), client.session()
    neighbour.run("kept = 2")
    session.run("kept = 1", checkpoint=True)
    tgkill = f"import ctypes; ctypes.CDLL(None).syscall({(234, 131)[CPU]}, 1, 1, 9)"
    for command in ("kill -9 -1", f"python3 -c '{tgkill}'"):
        shell(session, command, user="root")
        eventually(lambda: session.run("kept")["result"] == "1")
    assert neighbour.value("kept") == "2"


def test_a_locked_session_and_a_run_have_no_root(server, client):
    look = "command -v sudo; touch /new; grep CapBnd /proc/self/status; touch ~/a /mnt/data/a"
    with server.new_key(jail_profile="locked") as key:
        session = key.session()
        locked = shell(session, look)
        for background in (False, True):
            reply = session.post("commands", command="id", user="root", background=background)
            assert "no root" in refusal(reply, 422, "invalid_field")["message"]
        with key.socket(f"{session.path}/terminal?user=root") as socket:
            assert closing(socket)[0] == 1008
        key.purge_made()
    run = client.post("/v1/runs", json={"language": "bash", "code": look, "wait_s": 60}).json()
    for ran in (locked, run):
        assert ran["stdout"].split() == ["CapBnd:", "0" * 16]
        assert ran["stderr"].count("cannot touch") == 1 and "/new" in ran["stderr"]


def test_a_sleeping_session_outlasts_a_change_of_profile_unless_it_is_shut_out(
    own_server, tmp_path
):
    ours = tmp_path / "profiles/default"
    ours.mkdir(parents=True)
    guest = (DEFAULT / "guest.json.in").read_text()
    (ours / "guest.json.in").write_text(guest.replace("USER=sandbox", "SITE=one"))
    server = own_server(jail_profiles=ours.parent)
    old, shut_out = server.client.session(), server.client.session()
    for session in (old, shut_out):
        session.value("x = 21")
    refusal(old.post("commands", command="id", user="root"), 422, "invalid_field")

    (ours / "guest.json.in").write_text(guest.replace("USER=sandbox", "SITE=two"))
    (ours / "sessions.toml").write_text("root = true")
    old = Session(server.restart().client, old.id)
    assert (old.value("x"), output(old, "echo $SITE")) == ("21", "one")
    refusal(old.post("commands", command="id", user="root"), 409, "needs_restart")
    old.do("restart")
    assert output(old, "echo $SITE $(id -u)", user="root") == "two 0"
    old.value("x = 22")

    (ours / "sessions.toml").write_text("root = false")
    client = server.restart(allow_old_profiles=False).client
    for session, cause in ((old, "made with root"), (shut_out, "older jail profile")):
        ran = Session(client, session.id).run("x")
        assert ran["kernel_state"] == "lost" and cause in ran["feedback"], ran["feedback"]
