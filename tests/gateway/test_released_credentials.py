"""What release 333e072 handed out stays valid. Each constant here was made by its code."""

from types import SimpleNamespace

import pytest

from kernelgate.errors import Unauthorized
from kernelgate.gateway.links import Links, Signature
from kernelgate.gateway.model.oauth.grants import Grants
from kernelgate.gateway.signing import Signer
from kernelgate.gateway.ui.tickets import COOKIES, derive
from kernelgate.settings.model_routes import ModelRouteSettings

LINK = "03c6339468745551066805e605dca82e6cae134d"
CLIENT_ID = "eyJjbGllbnRfbmFtZSI6IsOpIn0.5e12dbf96caec9b3d264a84bf51a8605c691f373"
CLIENT_SECRET = "ac9ea4bd89a464afba48231cf9f6ee094917ba58"
COOKIE_NAME = "aaa96c511b3baed9d8fc412d495487537dfd732b0ba9f9b99e50751a94024830"
COOKIE_VALUE = "4f51d33ebab0"
XSRF = "4c005f3544b553dade02790fdc9b2c0fcc1c3703e8676cb6bdcd6ec3834614eb"
TOKEN_NAME = "8525a77c1a6f7b5bc224125143337b85f4a6b638064bd186c520e9bf4b948f14"


def service_with(records):
    async def get(kind, name):
        return SimpleNamespace(value=records[kind, name]) if (kind, name) in records else None

    async def standing(caller):
        return SimpleNamespace(revoked=False)

    access = SimpleNamespace(standing=standing)
    return SimpleNamespace(records=SimpleNamespace(get=get), access=access)


def test_a_link_opens_its_own_artifact_and_no_other():
    links, given = Links("secret", 3600), Signature(owner="key", expires=4 * 10**9, signature=LINK)
    assert links.verify("/v1/executions/e/artifacts/0", given).key_id == "key"
    with pytest.raises(Unauthorized):
        links.verify("/v1/executions/e/artifacts/1", given)


def test_an_oauth_client_keeps_its_id_and_secret():
    assert Signer("secret").verify("client", CLIENT_ID) == '{"client_name":"é"}'
    assert Signer("secret").signature("secret", CLIENT_ID) == CLIENT_SECRET


async def test_an_oauth_token_finds_its_grant():
    grant = '{"id": "grant", "key_id": "key", "client_id": "client", "scopes": []}'
    grants = Grants(service_with({("oauth-access", TOKEN_NAME): grant}), ModelRouteSettings())
    assert (await grants.find("access", "kg_token")).key_id == "key"


async def test_a_cookie_gives_its_key():
    service = service_with({("notebook-cookie", COOKIE_NAME): COOKIE_VALUE})
    assert await COOKIES.key(service, "ticket") == "kg_key"
    assert derive("xsrf", "ticket") == XSRF
