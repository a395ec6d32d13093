"""Whatever a client sends on a websocket, the socket goes on, and so does its session."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.gateway.jupyter.wire import Channels
from tests.harness import SOAK, receive_until

WORDS = st.sampled_from(
    [
        *("type", "content", "code", "value", "timeout_s", "execute", "interrupt", "input_reply"),
        *("silent", "user_expressions", "cursor_pos", "comm_id", "shell", "stdin", "iopub"),
    ]
)
TEXT = WORDS | st.text(st.characters(), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=4)
NOISE = (
    st.binary(max_size=60)
    | st.text(max_size=20)
    | VALUES.map(json.dumps)
    | st.sampled_from(["[" * 100_000, '{"a":' * 50_000, "9" * 10_000, b"\xff" * 16])
)


def shaped(**fields):
    """Mostly of the right shape, with any field missing or of any other type."""
    return st.fixed_dictionaries({}, optional={k: v | v | VALUES for k, v in fields.items()})


OURS = shaped(
    type=st.sampled_from(["execute", "interrupt", "input_reply"]),
    code=TEXT,
    value=TEXT,
    content=OBJECTS,
)
TYPES = ["execute_request", "complete_request", "input_reply", "comm_msg", "kernel_info_request"]
JUPYTERS = shaped(
    header=shaped(msg_type=st.sampled_from(TYPES), msg_id=TEXT, date=TEXT, version=TEXT),
    msg_type=st.sampled_from(TYPES),
    channel=st.sampled_from(["shell", "control", "stdin"]),
    content=shaped(code=TEXT, cursor_pos=st.integers(), user_expressions=OBJECTS),
    metadata=OBJECTS,
    parent_header=OBJECTS,
    buffers=VALUES,
)


seeded = settings(
    max_examples=100 * SOAK,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
pytestmark = pytest.mark.timeout(240 * SOAK)


@pytest.fixture
def session(client):
    session = client.session(budget={"iterations": 10_000})
    session.value("kept = 42")
    return session


def test_our_stream(session):
    with session.stream(session.get()["last_seq"], max_queue=None) as socket:

        @seeded
        @given(NOISE | OURS.map(json.dumps))
        def send(frame):
            socket.send(frame)

        send()
        socket.send(json.dumps({"type": "execute", "code": "kept"}))
        events = []
        while not events or events[-1]["content"]["result"] != "42":
            events += receive_until(socket, "execution_done")
    refusals = {event["content"]["code"] for event in events if event["type"] == "refused"}
    assert refusals and "internal_error" not in refusals


@pytest.mark.parametrize("v1", [False, True])
def test_jupyters_channels(client, session, v1):
    with Channels(client, session.id, v1=v1) as channels:

        @seeded
        @given(NOISE | JUPYTERS.map(json.dumps))
        def send(frame):
            channels.socket.send(frame)

        send()
        channels.ask("kernel_info_request")
        assert channels.run("kept").value == "42"
