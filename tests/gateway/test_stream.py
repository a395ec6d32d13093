import json

from tests.harness import printed, receive_until


def test_output_arrives_while_the_cell_is_running(client, session):
    with session.stream() as socket:
        execution = session.submit("print('live'); import time; time.sleep(600)").json()
        event = receive_until(socket, "stream")[-1]
        assert event["execution_id"] == execution["id"] and event["content"]["name"] == "stdout"
        assert session.get()["state"] == "busy"
        socket.send(json.dumps({"type": "interrupt"}))
        done = receive_until(socket, "execution_done")[-1]["content"]
    assert done == client.finish(execution) and done["status"] == "interrupted"


def test_reconnecting_misses_and_repeats_nothing(session):
    session.submit("import time\nfor n in range(150): print(n, flush=True); time.sleep(0.01)")
    events = []
    while not events or events[-1]["type"] != "execution_done":
        with session.stream(after=events[-1]["seq"] if events else 0) as socket:
            events.append(json.loads(socket.recv(60)))
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert printed(events) == "".join(f"{n}\n" for n in range(150))
    with session.stream() as socket:
        assert receive_until(socket, "execution_done") == events
    assert session.get()["last_seq"] == len(events)


def test_a_reader_that_never_reads_stalls_nobody(session):
    flood = "import os\nfor _ in range(30): print(os.urandom(50_000).hex())"
    with session.stream(max_queue=1, close_timeout=0), session.stream() as reader:
        for _ in range(6):
            session.submit(flood)
            assert len(printed(receive_until(reader, "execution_done"))) == 30 * 100_001


def test_an_executions_events_hold_what_its_reply_had_to_cut(client, session):
    ran = session.run("for n in range(40000): print('row', n)")
    events, after = [], 0
    while after is not None:
        page = client.get(f"/v1/executions/{ran['id']}/events", params={"after": after}).json()
        events, after = events + page["events"], page["next"]
    assert printed(events) == "".join(f"row {n}\n" for n in range(40000))


def test_a_bad_message_is_refused_and_the_socket_lives(session):
    with session.stream() as socket:
        for message, named in (
            ("{", "JSON"),
            ('{"type": "dance"}', "dance"),
            ('{"type": "execute"}', "code"),
            (json.dumps({"type": "execute", "code": "#" * 70_000}), "over the limit"),
            ('{"type": "input_reply", "value": "x"}', "waiting for input"),
        ):
            socket.send(message)
            answer = json.loads(socket.recv(60))
            assert answer["type"] == "refused" and named in answer["content"]["message"]
        socket.send(json.dumps({"type": "execute", "code": "6 * 7"}))
        assert receive_until(socket, "execution_done")[-1]["content"]["result"] == "42"
