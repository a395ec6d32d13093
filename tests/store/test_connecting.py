"""What an operator is told when a cluster's stores cannot be used."""

import contextlib
import http.server
import threading

import psycopg
import pytest

from kernelgate.errors import ConfigurationError, StorageError
from kernelgate.store import postgres
from kernelgate.store.s3 import S3Blobs
from tests.cluster import engines


@contextlib.contextmanager
def s3(region, *, may_create=True):
    """Makes a bucket by Amazon's rule, which SeaweedFS does not have. Gives a `blob_url`."""
    made = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.reply(200 if made else 404)

        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            named = f"<LocationConstraint>{region}</LocationConstraint>" in body
            if not may_create:
                self.reply(403, "<Error><Code>AccessDenied</Code></Error>")
            elif named == (region == "us-east-1"):
                self.reply(400, "<Error><Code>IllegalLocationConstraintException</Code></Error>")
            else:
                made.append(self.path)
                self.reply(200)

        def reply(self, status, text=""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            endpoint = f"http://127.0.0.1:{site.server_port}"
            yield f"s3://key:secret@bucket?endpoint={endpoint}&region={region}", made
        finally:
            site.shutdown()


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-2"])
def test_a_bucket_is_made_in_its_region(region):
    with s3(region) as (url, made):
        S3Blobs(url)
    assert made == ["/bucket"]


def test_the_reason_why_a_bucket_was_not_made_is_shown():
    shown = pytest.raises(StorageError, match=r"creating it failed.*AccessDenied")
    with s3("eu-west-2", may_create=False) as (url, _), shown:
        S3Blobs(url)


def test_a_postgresql_that_is_too_old_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "server_version", 120_022)
    with contextlib.closing(engines.Postgres()) as engine:
        url = engine.launch().ready().url()
        with pytest.raises(ConfigurationError, match=r"PostgreSQL 12, and the oldest .* is 13"):
            postgres.Postgres(url).read_now(lambda _: None)
