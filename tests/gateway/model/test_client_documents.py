"""Clients whose id is the URL of a metadata document. Every fetch goes to a host on loopback."""

import json
import shutil
import ssl
import subprocess
import tempfile
from ipaddress import ip_address
from pathlib import Path

import pytest

from kernelgate.egress.addresses import is_listed, is_public
from kernelgate.errors import TooManyRequests
from kernelgate.gateway.model.oauth import documents
from kernelgate.gateway.model.oauth.documents import ClientDocuments, UnusableDocument
from kernelgate.settings.model_routes import ModelRouteSettings
from tests.gateway.model.clients import FileHost, unique
from tests.gateway.model.test_oauth import REDIRECT, App
from tests.harness import Server

LOOPBACK = ["127.0.0.1/32"]


class DocumentHost(FileHost):
    """Its certificate is for `localhost`, and not for its address."""

    def __init__(self, folder):
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
        files = "-out", self.certificate, "-keyout", key
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.certificate, key)
        super().__init__()
        self.authority = f"localhost:{self.server_port}"

    def get_request(self):
        connection, address = super().get_request()
        return self._tls.wrap_socket(connection, server_side=True), address

    def publish(self, status=200, headers=None, stall=False, **fields):
        path = f"/{unique()}.json"
        url = f"https://{self.authority}{path}"
        document = {"client_id": url, "client_name": "Notes", "redirect_uris": [REDIRECT], **fields}
        body = json.dumps(document).encode()
        length = {} if stall else {"Content-Length": len(body)}
        self.replies[path] = status, {**length, **(headers or {})}, body, stall
        return url


@pytest.fixture(scope="module")
def publisher(tmp_path_factory):
    with DocumentHost(tmp_path_factory.mktemp("publisher")) as host:
        yield host


@pytest.fixture
def host(publisher, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(publisher.certificate))
    publisher.requests.clear()
    return publisher


def fetcher(host, ranges=LOOPBACK):
    hosts = [host.authority, f"127.0.0.1:{host.server_port}"]
    return ClientDocuments(
        ModelRouteSettings(client_document_hosts=hosts, client_document_ranges=ranges)
    )


@pytest.fixture
def trusting_server(tmp_path_factory, host, monkeypatch):
    server = Server(
        tmp_path_factory.mktemp("trusting"),
        pool__min=0,
        pool__templates=False,
        model_routes__client_document_hosts=[host.authority],
        model_routes__client_document_ranges=LOOPBACK,
    )
    # The server reads it as its own user, who cannot enter the tests' folders.
    with tempfile.NamedTemporaryFile() as trusted:
        Path(shutil.copy(host.certificate, trusted.name)).chmod(0o644)
        monkeypatch.setenv("SSL_CERT_FILE", trusted.name)
        yield server.start()
        assert server.stop() == 0
    assert "Traceback" not in server.log, server.log


def test_a_client_signs_in_by_its_document_and_outlasts_the_documents_host(trusting_server, host):
    server = trusting_server
    # ChatGPT's document has these two fields.
    url = host.publish(
        token_endpoint_auth_method="private_key_jwt",
        token_endpoint_auth_methods_supported=["none", "private_key_jwt"],
        redirect_uris=[REDIRECT, "http://localhost/callback", "javascript:alert(1)"],
        headers={"Cache-Control": "no-store"},
    )
    with App(server) as app:
        metadata = app.get("/.well-known/oauth-authorization-server").json()
        assert metadata["client_id_metadata_document_supported"] is True
        app.identity = {"client_id": url}
        page = app.page(resource=f"{server.url}/mcp?conversation=a").text
        assert host.authority in page and "Any program" not in page
        assert "Any program" in app.page(redirect_uri="http://localhost:4567/callback").text
        for other in ("https://elsewhere.example/back", "javascript:alert(1)"):
            assert app.authorize(redirect_uri=other).status_code == 400
        tokens, code = app.tokens(), app.code()
        assert app.exchange(code, client_id=host.publish()).status_code == 400

        host.replies[url.partition(host.authority)[2]] = 404, {"Content-Length": 0}, b"", False
        refusal = app.authorize()
        assert refusal.status_code == 400 and "404" in refusal.json()["error_description"]
        assert app.status(app.refresh(tokens).json()["access_token"]) == 200


@pytest.mark.parametrize(
    ("published", "words"),
    [
        ({"client_id": "https://app.example/other.json"}, "not its own URL"),
        ({"client_name": None}, "client_name"),
        ({"redirect_uris": ["http://app.example/back"]}, "must be https"),
        ({"token_endpoint_auth_method": "client_secret_post"}, "`none`"),
        ({"padding": "x" * 20_000}, "over the limit"),
        ({"status": 302, "headers": {"Location": "/moved.json"}}, "redirects are not followed"),
    ],
)
async def test_a_bad_document_is_refused_with_its_fault(host, published, words):
    with pytest.raises(UnusableDocument, match=words):
        await fetcher(host).get(host.publish(**published))
    assert [request["Host"] for request in host.requests] == [host.authority]


async def test_a_host_that_stalls_is_given_up_on(host, monkeypatch):
    monkeypatch.setattr(documents, "_FETCH_S", 0.3)
    with pytest.raises(UnusableDocument, match="did not arrive"):
        await fetcher(host).get(host.publish(stall=True))


async def test_nothing_is_asked_of_an_unlisted_address_or_without_the_right_certificate(host):
    url = host.publish()
    with pytest.raises(UnusableDocument, match="client_document_ranges"):
        await fetcher(host, ranges=[]).get(url)
    with pytest.raises(UnusableDocument, match="ConnectError"):
        await fetcher(host).get(url.replace("localhost", "127.0.0.1"))
    assert host.requests == []


async def test_documents_are_cached_as_they_ask_and_fetches_are_limited(host, monkeypatch):
    monkeypatch.setattr(documents, "_PER_HOST_AND_MINUTE", 3)
    kept, fresh = host.publish(), host.publish(headers={"Cache-Control": "max-age=0"})
    client = fetcher(host)
    for url in (kept, kept, fresh, fresh, kept):
        assert (await client.get(url)).client_id == url
    with pytest.raises(TooManyRequests):
        await client.get(fresh)
    assert len(host.requests) == 3
    assert documents.cache_s("public, max-age=86400") == 3600


@pytest.mark.parametrize(
    "url",
    [
        "http://app.example/client.json",
        "https://app.example",
        "https://app.example/",
        "https://user@app.example/client.json",
        "https://app.example/client.json#part",
        "https://app.example/a/../client.json",
        "https://app.example/a/%2E%2e/client.json",
        "https://app.example/client.json\r\nHost: other",
        "https://app.example\\.other.example/client.json",
        "https://app.example:6379/client.json",
        "https://0x7f000001/client.json",
        "https://app.example/" + "x" * 500,
    ],
)
def test_by_default_only_a_plain_https_url_names_a_document(url):
    hosts = ModelRouteSettings().client_document_hosts
    assert documents.locate("https://App.example/c?v=1", hosts)[1:] == (
        "app.example",
        443,
        "/c?v=1",
    )
    with pytest.raises(UnusableDocument):
        documents.locate(url, hosts)


@pytest.mark.parametrize("text", ["127.0.0.1", "10.1.2.3", "169.254.0.1", "::ffff:192.168.0.1"])
def test_by_default_no_private_address_may_hold_a_document(text):
    address, ranges = ip_address(text), ModelRouteSettings().client_document_ranges
    assert not is_public(address) and not is_listed(address, ranges)
