"""State that changes without a version is saved like any other, or named as lost."""

import signal

import pytest

from tests.gateway.jupyter.wire import Channels
from tests.harness import Session, eventually

SET_UP = """
import comm, os, threading, time
box = []
comm.get_comm_manager().register_target("box", lambda *_: box.append(1))
def watch():
    while not os.path.exists("go"): time.sleep(0.05)
    box.append(1); globals()["appended"] = True
threading.Thread(target=watch, daemon=True).start()
"""


def append(session, how):
    with Channels(session.client, session.id) as channels:
        if how == "thread":
            session.client.put(f"{session.path}/files/go", content=b"").raise_for_status()
            # A completion runs no code of the user's, so the server still has no sign of it.
            asked = {"code": "appende", "cursor_pos": 7}
            eventually(lambda: channels.ask("complete_request", asked).reply["matches"])
            session.client.delete(f"{session.path}/files/go").raise_for_status()
        elif how == "comm":
            channels.ask("comm_open", {"comm_id": "c", "target_name": "box", "data": {}})
        else:
            assert channels.run("box.append(1)", **{how: how == "silent"}).reply["status"] == "ok"


@pytest.mark.parametrize("how", ["store_history", "silent", "comm", "thread"])
@pytest.mark.parametrize("then", ["fork", "crash", "hibernate"])
def test_a_change_that_makes_no_version_is_saved(unhurried, how, then):
    session = unhurried.session()
    session.value(SET_UP, checkpoint=True)
    append(session, how)
    if then == "fork":
        session = session.fork()
    elif then == "hibernate":
        session.do("hibernate")
    else:
        assert session.do("checkpoint")["warnings"] == []
        assert session.run("os._exit(1)")["status"] == "crashed"
    ran = session.run("box")
    assert (ran["result"], ran["kernel_state"]) == (
        "[1]",
        "restored" if then == "crash" else "kept",
    )


@pytest.mark.thorough
def test_a_killed_server_names_the_loss_of_a_change_that_made_no_version(own_server):
    server = own_server(checkpoints__after_work_s=3600)
    unsaved, saved = server.client.session(), server.client.session()
    for session in (unsaved, saved):
        session.value(SET_UP, checkpoint=True)
        append(session, "silent")
    saved.do("checkpoint")
    client = server.restart(signal.SIGKILL).client
    for session, expected in (
        (Session(client, unsaved.id).fork(), ("[]", "restored")),
        (unsaved, ("[]", "restored")),
        (saved, ("[1]", "kept")),
    ):
        ran = Session(client, session.id).run("box")
        assert (ran["result"], ran["kernel_state"]) == expected
