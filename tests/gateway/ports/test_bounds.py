import httpx
import pytest
from pydantic import ValidationError
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from kernelgate.gateway.ports.boundaries import FrameBoundaries
from kernelgate.settings import Settings
from tests.gateway.ports import site
from tests.harness import eventually, over_quota, refusal


def test_connections_waits_and_bytes_have_the_operators_bounds(own_server):
    bounds = {"connections": 2, "connection_mb": 2, "hourly_mb": 3, "idle_s": 4}
    server = own_server(**{f"ports__{name}": value for name, value in bounds.items()})
    session = site.start(server.client, undo="off")
    url = site.url_of(session)
    assert "86400" in session.post("ports", port=1, lifetime_s=86401).text
    with site.visitor() as visitor:
        with site.echo_socket(session) as socket, visitor.stream("GET", f"{url}events") as events:
            over_quota(visitor.get(url), "ports.connections")
            with pytest.raises(ConnectionClosed, match=r"nothing passed .* for 4 s"):
                socket.recv(120)
            with pytest.raises(httpx.RemoteProtocolError):
                events.read()

        refusal(visitor.post(url, content=bytes(3 << 20)), 413, "too_large")
        with pytest.raises(httpx.RemoteProtocolError):
            visitor.get(f"{url}flood?3")
        over_quota(visitor.post(url, content=bytes(3 << 19)), "ports.hourly_mb")
        assert over_quota(visitor.get(url), "ports.hourly_mb") > 60
    assert "Traceback" not in server.log


def test_traffic_keeps_a_session_awake_and_what_it_changed_is_kept(client):
    session = site.start(client, budget={"idle_s": 3})
    with site.visitor() as visitor, site.echo_socket(session) as socket:
        assert visitor.get(site.url_of(session)).status_code == 200
        waiting = client.session(budget={"idle_s": 6})
        eventually(lambda: site.echoes(socket) and waiting.get()["state"] == "hibernated")
        eventually(lambda: session.get()["state"] == "hibernated")
    woken = session.run("counts['requests']")
    assert (woken["result"], woken["kernel_state"]) == ("1", "kept")


@pytest.mark.parametrize("size", [0, 125, 126, 70_000])
def test_a_close_frame_goes_only_between_two_frames(size):
    data, frames = Frame(Opcode.BINARY, b"\x88" * size).serialize(mask=False), FrameBoundaries()
    for piece in (data[:1], data[1:-1]):
        frames.feed(piece)
        assert not frames.close_frame(1001, "")
    frames.feed(data[-1:] + data)
    close = frames.close_frame(1001, "\xe9" * 100)
    assert len(close) == 126
    frames.feed(close)
    assert not frames.close_frame(1001, "")


def test_a_domain_beside_the_notebooks_is_refused():
    with pytest.raises(ValidationError, match="could set cookies for the notebook"):
        Settings(public_url="https://code.example.com", ports={"domain": "ports.example.com"})
