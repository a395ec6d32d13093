"""One server and one Chromium serve all of these tests. Each test has a browser profile of its own."""

import asyncio

import pytest
from playwright.sync_api import sync_playwright

pytest.register_assert_rewrite("tests.ui.driver")

from tests.harness import Client  # noqa: E402
from tests.refine.scripted import MODEL_KEY  # noqa: E402
from tests.ui.driver import Profile, launch  # noqa: E402


@pytest.fixture(scope="session")
def server(kind_of_server, tmp_path_factory, endpoint):
    server = kind_of_server(
        tmp_path_factory.mktemp("notebook"),
        model__url=endpoint.url,
        model__name="scripted",
        model__key=MODEL_KEY,
        pool__languages=["python"],
    )
    try:
        server.start()
        assert "ui/static/" in server.client.get("/").text, (
            "run `kernelgate setup` to build the page"
        )
        yield server
    finally:
        code = server.stop()
    assert code == 0 and "Traceback" not in server.log, server.log_path


@pytest.fixture
def client(server):
    """Afterwards it also purges the sessions that the page made."""
    with Client(server.url, server.client.token) as client:
        yield client
        client.made += [each["id"] for each in client.get("/v1/sessions").json()["sessions"]]
        client.purge_made()


@pytest.fixture(scope="session")
def chromium():
    """Playwright leaves its event loop marked as running, which would fail any asyncio test."""
    with sync_playwright() as playwright, launch(playwright) as browser:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield browser, loop
        asyncio._set_running_loop(loop)


@pytest.fixture
def profile(chromium, server, client):
    browser, loop = chromium
    asyncio._set_running_loop(loop)
    try:
        profile = Profile(browser, server.url)
        yield profile
        profile.close()
    finally:
        asyncio._set_running_loop(None)
    assert not profile.faults


@pytest.fixture
def session(client):
    return client.session(interactive=True, undo="every_cell")


@pytest.fixture
def notebook(profile, session):
    return profile.open(session)
