"""Servers on loopback for sandboxes to reach. 127.0.0.1 would be a sandbox's own."""

import contextlib
import hashlib
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESS = "127.0.0.2"
MEGABYTE = bytes(range(256)) * 4096


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class Pages(Quiet):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        kind, _, count = self.path[1:].partition("/")
        if kind == "megabytes":
            self.answer(b"", **{"Content-Length": int(count) << 20})
            for _ in range(int(count)):
                self.wfile.write(MEGABYTE)
                self.server.megabytes_out += 1
        elif kind == "echo":
            self.answer(b"")
            self.server.echoing += 1
            try:
                while line := self.rfile.readline():
                    self.wfile.write(line)
            finally:
                self.server.echoing -= 1
        else:
            self.answer(b"hello")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(json.dumps(hashlib.sha256(body).hexdigest()).encode())


@contextlib.contextmanager
def serving(handler=Pages, address=ADDRESS, tls=None):
    with ThreadingHTTPServer((address, 0), handler, bind_and_activate=False) as site:
        site.request_queue_size = 256
        site.server_bind()
        site.server_activate()
        if tls:
            site.socket = tls.wrap_socket(
                site.socket, server_side=True, do_handshake_on_connect=False
            )
        site.requests, site.megabytes_out, site.echoing = [], 0, 0
        site.port = site.server_address[1]
        site.authority = f"{address}:{site.port}"
        site.url = f"{'https' if tls else 'http'}://{site.authority}"
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()


def certified(directory):
    """A server's context for ADDRESS, and the certificate for clients to trust."""
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site"
    files = ["-addext", f"subjectAltName=IP:{ADDRESS}", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate.read_text()
