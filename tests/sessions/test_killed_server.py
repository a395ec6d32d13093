"""One server is killed while several sessions are at work, and each is then told the truth."""

import signal
from types import SimpleNamespace

import pytest

from tests.gateway.jupyter.wire import Channels
from tests.harness import Server, receive_until
from tests.sessions.test_commands import read, send, start
from tests.sessions.test_undo import DAMAGE, PROBE, SET_UP

HANG = DAMAGE + "print('.', flush=True); time.sleep(999)"
SLEEP = "echo up; sleep 600"


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """Yields the sessions, and what each had under way, once the server has started again."""
    server = Server(tmp_path_factory.mktemp("killed"), checkpoints__after_work_s=3600)
    try:
        client = server.start().client
        sessions = {
            name: client.session(undo="off", limits={"timeout_s": 600})
            for name in ("silent", "atomic", "trying", "shell")
        }
        made = SimpleNamespace(**sessions)
        made.silent.value("x = 1", checkpoint=True)
        with Channels(client, made.silent.id) as channels:
            channels.run("x = 2", silent=True)
        made.atomic.value(SET_UP)
        made.cell = made.atomic.start(HANG, atomic=True)
        made.trying.value(SET_UP)
        made.beside = start(made.shell, SLEEP, background=True, idempotency_key="k")
        with made.trying.stream() as of_try, made.shell.stream() as of_command:
            made.trial = made.trying.post("try", candidates=[HANG], wait_s=0).json()
            made.command = send(made.shell, SLEEP, wait_s=0)
            # A stream shows only what is stored, and a poll may be a moment ahead of that.
            for socket in (of_try, of_command):
                receive_until(socket, "stream")
        made.client = server.restart(signal.SIGKILL).client
        for session in sessions.values():
            session.client = made.client
        yield made
    finally:
        server.stop()


def test_nothing_is_left_of_an_atomic_cell_or_a_try(killed):
    cell, trial = map(killed.client.finish, (killed.cell, killed.trial))
    assert (cell["status"], cell["undone"]) == ("lost", True)
    assert (trial["status"], trial["kept"], trial["attempts"][0]["stdout"]) == ("lost", None, ".\n")
    for session in (killed.atomic, killed.trying):
        ran = session.run(PROBE)
        assert (ran["result"], ran["kernel_state"]) == ("([1], 1, 'old', ['a', 'b'])", "kept")


def test_the_commands_that_were_lost_are_named(killed):
    command = read(killed.shell, killed.command)
    assert (command["status"], command["stdout"]) == ("lost", "up\n")
    again = send(killed.shell, SLEEP, background=True, idempotency_key="k")
    assert (again["id"], again["status"]) == (killed.beside["id"], "lost")


def test_the_loss_of_a_change_that_made_no_version_is_named(killed):
    ran = killed.silent.run("x")
    assert (ran["result"], ran["kernel_state"]) == ("1", "restored")
