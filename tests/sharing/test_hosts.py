import json

import httpx
import pytest

from tests.harness import TOKEN, Client, free_port, kernelgate, receive_until
from tests.sharing.nginx import make_certificate, proxying


def test_the_server_speaks_tls_itself_and_behind_nginx_under_a_base_path(own_server, tmp_path):
    cert, key, trust = make_certificate(tmp_path)
    port = free_port()
    base = f"https://127.0.0.1:{port}/kernelgate"
    server = own_server(tls_cert=cert, tls_key=key, public_url=base, behind_proxy=True)
    assert Client(server.url, TOKEN, verify=trust).get("/v1/sessions").status_code == 200

    with proxying(server, port, tmp_path):
        use_every_door(Client(base, TOKEN, verify=trust), base, trust)


def use_every_door(client, base, trust):
    session, origin = client.session(), base.removesuffix("/kernelgate")
    assert client.put(f"{session.path}/files/a b", content=bytes(5 << 20)).status_code == 201
    with session.stream(ssl=trust, origin=origin) as socket:
        socket.send(json.dumps({"type": "execute", "code": "open('made', 'w').write('hi')"}))
        [artifact] = receive_until(socket, "execution_done")[-1]["content"]["artifacts"]
    assert artifact["url"].startswith(f"{base}/v1/")
    assert httpx.get(artifact["url"], verify=trust, trust_env=False).text == "hi"

    with client.socket(f"/api/kernels/{session.id}/channels", ssl=trust) as socket:
        socket.send(json.dumps({"header": {"msg_type": "kernel_info_request"}}))
        assert json.loads(socket.recv(60))["msg_type"] == "status"
    logo = client.get("/api/kernelspecs/python3").json()["resources"]["logo-svg"]
    assert client.get(origin + logo).status_code == 200
    assert client.get("/").status_code == 200
    assert client.get("/openapi.json").json()["servers"] == [{"url": base}]
    metadata = client.get(f"{origin}/.well-known/oauth-authorization-server/kernelgate").json()
    assert metadata["token_endpoint"] == f"{base}/oauth/token"


def test_a_certificate_that_cannot_be_used_stops_the_server(tmp_path):
    (tmp_path / "cert").write_text("not PEM")
    served = kernelgate("serve", "--data-dir", tmp_path / "data", tls_cert=tmp_path / "cert")
    assert (
        served.returncode == 1 and "tls_cert" in served.stderr and "Traceback" not in served.stderr
    )


@pytest.mark.parametrize("command", [("mcp",), ("ask", "add 1 and 1")])
def test_a_command_asks_for_the_url_of_a_server_that_speaks_tls(command, tmp_path):
    cert, key, _ = make_certificate(tmp_path)
    ran = kernelgate(*command, tls_cert=cert, tls_key=key, port=free_port(), token=TOKEN)
    assert ran.returncode != 0 and "Traceback" not in ran.stderr
    assert "tls_cert is set, so give --url" in ran.stderr
