"""A stop reaches whatever runs, and what is said of each cell afterwards is true."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gateway.jupyter.wire import Channels
from tests.harness import eventually, refusal

SLEEP = "print('.', flush=True); import time; time.sleep(3000)"
HANGS_ONLY_WHEN_REPLAYED = """
import os, time
if os.path.exists("replay"): time.sleep(3000)
"""


def start_endless_replay(session, threads):
    """A cell's files are laid out with the uploads made until its end, and this one waits for one."""
    cell = session.start(
        HANGS_ONLY_WHEN_REPLAYED
        + "print('.', flush=True)\nwhile not os.path.exists('replay'): time.sleep(0.02)",
        timeout_s=200,
    )
    session.client.put(f"{session.path}/files/replay", content=b"").raise_for_status()
    assert session.client.finish(cell)["status"] == "ok"
    session.value("later = 1")
    replay = threads.submit(session.post, "rollback", version=1, replay=True)
    eventually(lambda: session.get()["state"] == "busy")
    return replay


def test_a_replay_is_busy_and_stops_like_a_cell(unhurried):
    session = unhurried.session()
    with ThreadPoolExecutor() as threads:
        replay = start_endless_replay(session, threads)
        assert session.do("interrupt")["state"] == "idle"
        assert "interrupt" in refusal(replay.result(), 409, "conflict")["message"]
    assert session.value("later") == "1"


@pytest.mark.parametrize("ahead", ["completion", "hidden cell"])
def test_an_interrupt_reaches_the_cell_behind_a_hidden_request(client, session, ahead):
    session.value(
        "import time\nclass Slow:\n  def __dir__(self): print('.', flush=True); time.sleep(3000)\nslow = Slow()"
    )
    with Channels(client, session.id) as channels:
        if ahead == "completion":
            channels.send("complete_request", {"code": "slow.", "cursor_pos": 5})
            eventually(lambda: session.get()["state"] == "busy")
        else:
            channels.start(SLEEP, store_history=False)
        cell, after = (
            session.submit("ran = 1; " + SLEEP).json(),
            session.submit("'ran' in dir()").json(),
        )
        session.do("interrupt")
    cell = client.finish(cell)
    assert (cell["status"], cell["error"]["name"]) == ("interrupted", "NotRun")
    assert client.finish(after)["result"] == "False"
