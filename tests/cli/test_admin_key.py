"""Where the admin key is shown, which ones are refused, and what ends when it is replaced."""

import contextlib
import os
import re
import secrets
import subprocess

import httpx
import pytest

from kernelgate.cli import admin_key
from kernelgate.errors import ConfigurationError
from kernelgate.settings import Settings
from kernelgate.store import keys
from kernelgate.store.store import Store
from tests.gateway.model.test_oauth import App
from tests.harness import KERNELGATE, TOKEN, Client, environment, kernelgate

CLUSTER = {"database_url": "postgresql://", "redis_url": "redis://", "blob_url": "file:///"}


@pytest.fixture
def start(tmp_path):
    """Does to one store what a start of the server does, and gives the admin key that it knows."""
    with contextlib.closing(Store.embedded(tmp_path)) as store:

        def install(**settings):
            return admin_key.install(Settings(data_dir=tmp_path, **settings), store.db)

        install.accepts = lambda token: store.db.read_now(keys.identify, token) is not None
        yield install


def test_a_log_gets_no_key_and_a_replaced_key_ends_with_all_that_it_signed_in(own_server):
    server = own_server(token="")
    first, session = server.client.token, server.client.session()
    command = re.search(r"Key: run `sudo (.*)`", server.log)[1]
    assert subprocess.check_output(command, shell=True, text=True).strip() == first
    app, browser = App(server), httpx.Client(trust_env=False)
    app.register()
    tokens = app.tokens()
    browser.post(f"{server.url}/ui/account", json={"key": first}).raise_for_status()

    server.words = ("serve", f"--port={httpx.URL(server.url).port}")
    server.restart(token=TOKEN)
    assert server.client.get(session.path).status_code == 200
    assert Client(server.url, first).get(session.path).status_code == 401
    assert browser.get(server.url + session.path).status_code == 401
    assert (app.status(tokens["access_token"]), app.refresh(tokens).is_error) == (401, True)
    assert not any(secret in server.log for secret in (first, TOKEN, "token="))


def test_a_terminal_gets_the_key_and_a_url_that_signs_in(tmp_path):
    screen, terminal = os.openpty()
    command = [*KERNELGATE, "serve", "--port=0", f"--data-dir={tmp_path / 'data'}"]
    env = environment(token="", pool__languages=[])
    with subprocess.Popen(command, stdout=terminal, env=env) as server, open(screen) as lines:
        os.close(terminal)
        try:
            _, url, key = (next(lines).split()[-1] for _ in range(3))
            assert url.endswith(f"/?token={key}")
            assert Client(url.partition("/?")[0], key).get("/v1/sessions").status_code == 200
        finally:
            server.terminate()


def test_no_earlier_key_comes_back_when_the_token_is_unset(start, tmp_path):
    generated = start()
    assert start() == start(token=generated) == start() == generated
    assert start(token=TOKEN) == TOKEN and not (tmp_path / "admin.key").exists()
    # An earlier release left the file in place, and so does a backup that it made.
    (tmp_path / "admin.key").write_text(generated)
    third = start()
    assert [*map(start.accepts, (generated, TOKEN, third))] == [False, False, True]
    (tmp_path / "admin.key").unlink()
    assert start() != third and not start.accepts(third)


def test_a_gateway_with_the_old_token_does_not_undo_a_clusters_change_of_key(start):
    newer = secrets.token_hex(32)
    assert (start(token=TOKEN, **CLUSTER), start(token=newer, **CLUSTER)) == (TOKEN, newer)
    assert start(token=TOKEN, **CLUSTER) is start(**CLUSTER) is None
    assert (start.accepts(TOKEN), start.accepts(newer)) == (False, True)


@pytest.mark.parametrize(
    "shared",
    [
        {"host": "0.0.0.0"},
        {"public_url": "https://gate.example.com"},
        {"behind_proxy": True},
        {"allowed_hosts": ["gate.example.com"]},
        CLUSTER,
    ],
)
def test_a_guessable_key_is_refused_where_other_machines_can_try_it(start, shared):
    before = start()
    for weak in ("abc", "a" * 100, "0123456789abcdef" * 2, "please-change-this-token"):
        with pytest.raises(ConfigurationError, match="KERNELGATE_TOKEN could be guessed"):
            start(token=weak, **shared)
    assert start.accepts(before)
    assert start(token="abc", public_url="http://localhost:8888") == "abc"
    with pytest.raises(ConfigurationError, match="could be guessed"):
        start(token="abc", **shared)
    assert start(token=(strong := secrets.token_hex(16)), **shared) == strong


def test_serve_refuses_a_guessable_metrics_token_behind_a_proxy(tmp_path):
    settings = {"behind_proxy": True, "metrics_token": "metrics"}
    served = kernelgate("serve", "--port=0", "--data-dir", tmp_path / "data", **settings)
    assert served.returncode == 1 and "metrics_token could be guessed" in served.stderr
