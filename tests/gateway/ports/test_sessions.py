"""Ports through a session's checkpoints, sleep, rollback and end."""

import pytest
from websockets.exceptions import ConnectionClosed

from tests.gateway.ports import site
from tests.harness import eventually, refusal


def is_closed(socket, code, reason):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(120)
    return closed.value.rcvd.code == code and reason in closed.value.rcvd.reason


def test_connections_outlast_checkpoints_and_end_with_their_kernel(client):
    session = site.start(client, undo="every_cell")
    url = site.url_of(session)
    with site.visitor() as visitor:
        with site.echo_socket(session) as socket, visitor.stream("GET", f"{url}events") as events:
            session.value("pages['/'] = 'second', {}")
            assert site.echoes(socket)
            assert not session.do("checkpoint")["warnings"]
            assert site.echoes(socket)
            session.value("go_on.set(); pages['/'] = 'third', {}")
            assert events.read() == b"data: first\n\ndata: second\n\n"
            session.do("hibernate")
            assert is_closed(socket, 1001, "hibernation")

        assert visitor.get(url).text == "third"
        with site.echo_socket(session) as socket:
            session.do("rollback", version=2)
            assert is_closed(socket, 1001, "rollback")
        assert visitor.get(url).text == "second"

        with site.echo_socket(session) as socket:
            assert site.echoes(socket)
            client.delete(session.path)
            assert is_closed(socket, 1001, "stopped")
        refusal(visitor.get(url), 410, "session_ended")
        refusal(session.post("ports", port=site.PORT), 410, "session_ended")


def test_a_fork_has_its_own_server_and_a_restart_has_none(client):
    session = site.start(client)
    with site.visitor() as visitor, site.echo_socket(session) as socket:
        fork = session.fork()
        fork.value("pages['/'] = 'the fork', {}")
        assert visitor.get(site.url_of(fork)).text == "the fork"
        assert visitor.get(site.url_of(session)).json()["target"] == "/"
        assert site.echoes(socket)
        session.do("restart")
        assert is_closed(socket, 1001, "restart")
        refusal(visitor.get(site.url_of(session)), 502, "not_listening")


def test_a_url_is_audited_and_stops_with_its_key(server):
    with server.new_key() as owner, site.visitor() as visitor:
        session = site.start(owner, undo="off")
        url = site.url_of(session)
        with site.echo_socket(session) as socket:
            server.admin("keys", "suspend", owner.name)
            with pytest.raises(ConnectionClosed):
                socket.recv(120)
        eventually(lambda: visitor.get(url).json().get("error", {}).get("code") == "suspended")
        server.admin("keys", "revoke", owner.name)
        eventually(lambda: visitor.get(url).status_code == 401)
        assert [e["outcome"] for e in server.audit(owner) if e["action"] == "port"] == 2 * [
            "opened"
        ]
