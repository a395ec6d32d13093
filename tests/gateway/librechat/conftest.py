import pytest

from tests.gateway.librechat import calls
from tests.harness import Client

SECRET = "the-operator-keeps-this-from-models"


@pytest.fixture(scope="session")
def chat_server(kind_of_server, tmp_path_factory):
    """It takes two signers' tokens as one key, whose own client is its `owner`."""
    signers = [
        {"public_key": calls.public_pem(key), "key": calls.KEY_NAME}
        for key in (calls.RSA, calls.ED25519)
    ]
    signers.append({**signers[1], "issuer": "elsewhere", "key": "absent"})
    server = kind_of_server(
        tmp_path_factory.mktemp("librechat"), librechat__signers=signers, secrets=[SECRET]
    )
    server.start()
    server.secret = SECRET
    with Client(server.url, server.admin("keys", "create", calls.KEY_NAME).strip()) as owner:
        server.owner = owner
        yield server
    assert server.stop() == 0
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def user(chat_server):
    with calls.User(chat_server, calls.token()) as user:
        yield user
