import re
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from kernelgate import settings
from kernelgate.errors import ConfigurationError
from kernelgate.gateway.librechat.routes import ROUTES
from tests.gateway.librechat import calls
from tests.gateway.librechat.calls import User, token
from tests.harness import eventually, refusal

MINE = "only the owner may read this"


def test_a_subject_sees_only_its_own_files_and_runtimes_on_every_route(chat_server):
    hint = {"runtime_session_hint": "the same for all"}
    with User(chat_server, token(sub="ann")) as owner:
        [file] = owner.upload({"mine": MINE.encode()})
        runtime = owner.run("true", files=[file], **hint)["runtime_session_id"]
    names = {"storage_id": file["storage_session_id"], "file_id": file["id"]}
    strangers = [token(sub="bob"), token(sub="ann", tenant_id="other"), chat_server.owner.token]
    for each in [*strangers, chat_server.client.token]:
        with User(chat_server, each) as stranger:
            for route in ROUTES:
                if "{" in route.path:
                    path = route.path.removeprefix("/librechat").format(**names)
                    refusal(stranger.request(route.method, path), 404, "not_found")
    with User(chat_server, strangers[1]) as stranger:
        result = stranger.run("cat *", files=[file], **hint)
        assert result["runtime_session_id"] != runtime and MINE not in str(result)
    with User(chat_server, token(calls.RSA, sub="ann")) as again:
        assert again.download(file).text == MINE


def test_every_route_needs_a_key_or_a_token_which_no_other_route_takes(chat_server, user):
    with httpx.Client(base_url=chat_server.url, trust_env=False) as nobody:
        for route in ROUTES:
            refused = refusal(nobody.request(route.method, route.path), 401, "unauthorized")
            assert "CODEAPI_JWT_ENABLED" in refused["message"]
    refusal(user.get(f"{chat_server.url}/v1/sessions"), 401, "unauthorized")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: token(ed25519.Ed25519PrivateKey.generate()), "no public key"),
        (lambda: jwt.encode({"sub": "ann"}, None, "none"), "no public key"),
        (lambda: token(exp=int(time.time()) - 60), "expired"),
        (lambda: token(exp=None), "exp"),
        (lambda: token(sub=None), "sub"),
        (lambda: token(sub=""), "sub is empty"),
        (lambda: token(sub="x" * 300), "too long"),
        (lambda: token(aud="other"), "(?i)audience"),
        (lambda: token(iss="other"), "issuer"),
        (lambda: token(iss="elsewhere"), "no key that exists"),
        (lambda: "eyJ.a.b", "not valid"),
    ],
)
def test_a_bad_token_is_refused_with_its_cause(chat_server, make, cause):
    with User(chat_server, make()) as user:
        message = refusal(user.get("/files/any"), 401, "unauthorized")["message"]
    assert re.search(cause, message), message


def test_tokens_stop_with_their_key(chat_server, user):
    chat_server.admin("keys", "suspend", calls.KEY_NAME)
    try:
        eventually(lambda: user.get("/files/any").status_code == 403)
    finally:
        chat_server.admin("keys", "resume", calls.KEY_NAME)
    eventually(lambda: user.get("/files/any").status_code == 404)


@pytest.mark.parametrize(
    ("pem", "cause"),
    [("key.pem", "in PEM"), (calls.public_pem(ec.generate_private_key(ec.SECP256R1())), "Ed25519")],
    ids=["a path", "another kind"],
)
def test_a_public_key_that_cannot_be_used_stops_the_start(pem, cause):
    with pytest.raises(ConfigurationError, match=f"librechat.signers.0.public_key.*{cause}"):
        settings.load(librechat={"signers": [{"public_key": pem, "key": "chat"}]})
