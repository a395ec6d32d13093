import re
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from kernelgate.errors import Forbidden
from kernelgate.gateway.base import Handler
from kernelgate.settings import Settings
from tests.harness import kernelgate


def test_keys_do_not_share_a_conversation_or_an_idempotency_key(server, client):
    stranger = server.new_key()
    client.execute("secret = 1", conversation_id="shared-name")
    assert stranger.execute("secret", conversation_id="shared-name")["status"] == "error"
    client.execute("'mine'", idempotency_key="shared-name")
    assert stranger.execute("'theirs'", idempotency_key="shared-name")["result"] == "'theirs'"
    stranger.purge_made()


def test_a_websocket_takes_the_key_in_its_query_and_needs_our_exact_origin(server, client, session):
    path = f"{session.path}/stream"
    with pytest.raises(InvalidStatus, match="403"):
        client.socket(path, origin=f"{server.url}.elsewhere.example")
    with client.socket(f"{path}?token={client.token}", additional_headers={}, origin=server.url):
        assert client.token not in server.log


def test_the_key_goes_in_the_header_under_either_scheme(server, client):
    def status(**options):
        return httpx.get(f"{server.url}/v1/sessions", trust_env=False, **options).status_code

    assert status(headers={"Authorization": f"token {client.token}"}) == 200
    assert status(params={"token": client.token}) == 401


def test_a_foreign_host_name_is_refused(client):
    assert client.get("/v1/sessions", headers={"Host": "rebound.example"}).status_code == 403
    assert client.get("/v1/sessions", headers={"Host": "localhost:1"}).status_code == 200


@pytest.mark.parametrize(
    ("settings", "served", "refused"),
    [
        ({}, ["any.example", "192.0.2.1"], []),
        (
            {"public_url": "https://gate.example/base"},
            ["gate.example", "localhost", "192.0.2.1", "[2001:db8::1]"],
            ["rebound.example", "gate.example.rebound.example", "kernelgate"],
        ),
        (
            {"public_url": "https://gate.example", "allowed_hosts": ["Kernelgate"]},
            ["gate.example", "kernelgate"],
            ["rebound.example", "192.0.2.1"],
        ),
    ],
)
def test_off_loopback_a_host_name_is_checked_against_the_public_url(settings, served, refused):
    def check(name):
        gateway = SimpleNamespace(settings=Settings(host="0.0.0.0", **settings))
        Handler.check_host(
            SimpleNamespace(gateway=gateway, request=SimpleNamespace(host_name=name))
        )

    for name in served:
        check(name)
    for name in refused:
        with pytest.raises(Forbidden, match="allowed_hosts"):
            check(name)


def test_keys_are_stored_hashed_and_can_be_revoked(server):
    def keys(*words):
        return kernelgate("keys", *words, "--data-dir", server.data)

    token = keys("create", "hashed").stdout
    assert re.fullmatch(r"kg_[\w-]{43}\n", token)
    assert "already" in keys("create", "hashed").stderr
    assert not any(
        token.strip().encode() in path.read_bytes() for path in server.data.glob("*.db*")
    )
    assert keys("revoke", "hashed").returncode == 0
    assert re.search(r"^hashed\t.*\trevoked\t", keys("list").stdout, re.M)
    headers = {"Authorization": f"Bearer {token.strip()}"}
    assert server.client.get("/v1/sessions", headers=headers).status_code == 401
