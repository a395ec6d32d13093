"""State that changes without a version is saved like any other."""

import pytest

from tests.gateway.jupyter.wire import Channels
from tests.harness import eventually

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


@pytest.mark.parametrize(
    ("how", "then"),
    [
        ("store_history", "hibernate"),
        ("silent", "crash"),
        ("comm", "fork"),
        ("thread", "hibernate"),
    ],
)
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
