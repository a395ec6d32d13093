import json
import signal
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.harness import TOKEN, Client, eventually, free_port, kernelgate, receive_until

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def certificate(tmp_path):
    cert, key = tmp_path / "fullchain.pem", tmp_path / "privkey.pem"
    subject = ("-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1")
    kind = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
    command = ["openssl", "req", "-x509", *kind, *subject, "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key, ssl.create_default_context(cafile=cert)


def test_the_server_speaks_tls_itself_and_behind_nginx_under_a_base_path(
    own_server, certificate, tmp_path
):
    cert, key, trust = certificate
    port = free_port()
    base = f"https://127.0.0.1:{port}/kernelgate"
    server = own_server(tls_cert=cert, tls_key=key, public_url=base, behind_proxy=True)
    assert Client(server.url, TOKEN, verify=trust).get("/v1/sessions").status_code == 200

    site = (DEPLOY / "nginx.conf").read_text()
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/letsencrypt/live/example.com": str(tmp_path),
        "/var/log/nginx": str(tmp_path),
        "http://127.0.0.1:8888": server.url,
    }.items():
        assert old in site
        site = site.replace(old, new)
    scratch = "".join(
        f"{kind}_temp_path {tmp_path};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {scratch} {site} }}"
    )
    with subprocess.Popen(
        ["/usr/sbin/nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]
    ) as nginx:
        try:
            eventually((tmp_path / "pid").exists)
            use_every_door(Client(base, TOKEN, verify=trust), base, trust)
        finally:
            nginx.send_signal(signal.SIGTERM)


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
