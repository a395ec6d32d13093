"""nginx with the site that deploy/ ships, and a certificate for it."""

import contextlib
import signal
import ssl
import subprocess
from pathlib import Path

from tests.harness import eventually

SITE = Path(__file__).parents[2] / "deploy" / "nginx.conf"


def make_certificate(folder):
    cert, key = folder / "fullchain.pem", folder / "privkey.pem"
    subject = ("-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1")
    kind = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes")
    command = ["openssl", "req", "-x509", *kind, *subject, "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key, ssl.create_default_context(cafile=cert)


@contextlib.contextmanager
def proxying(server, port, folder):
    """The folder holds the certificate."""
    site = SITE.read_text()
    for old, new in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/letsencrypt/live/example.com": str(folder),
        "/var/log/nginx": str(folder),
        "http://127.0.0.1:8888": server.url,
    }.items():
        assert old in site
        site = site.replace(old, new)
    scratch = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {scratch} {site} }}"
    )
    command = ["/usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            eventually((folder / "pid").exists)
            yield
        finally:
            nginx.send_signal(signal.SIGTERM)
