"""Every sandbox here is real. `scripts/test` installs what they need, and nothing is skipped."""

import os
import signal

import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.cluster.fleet import Cluster  # noqa: E402
from tests.harness import Client, Server  # noqa: E402
from tests.refine.scripted import ScriptedModel  # noqa: E402

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No `setup` in a test may contact gVisor's own site. Nothing can listen on port 0.
os.environ["KERNELGATE_GVISOR_URL"] = "http://127.0.0.1:0"
Server.forks = True


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="make the shared servers clusters")


@pytest.fixture(scope="session")
def kind_of_server(request):
    return Cluster if request.config.getoption("--cluster") else Server


@pytest.fixture(scope="session")
def server(tmp_path_factory, kind_of_server):
    """Shared by the tests that need no settings of their own and leave the process alone."""
    shared = kind_of_server(
        tmp_path_factory.mktemp("shared"), canary="only-the-server-may-see-this"
    )
    yield shared.start()
    assert shared.stop() == 0
    assert "Traceback" not in shared.log, shared.log


@pytest.fixture
def client(server):
    with Client(server.url, server.client.token) as client:
        yield client
        client.purge_made()


@pytest.fixture
def session(client):
    return client.session()


@pytest.fixture(scope="session")
def endpoint():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(endpoint):
    yield endpoint
    endpoint.reset()


@pytest.fixture
def own_server(tmp_path_factory):
    """Starts a server with these settings, for this test alone."""
    started = []

    def start(**settings):
        # A template pays off only over several sessions.
        settings = {"pool__templates": False, **settings}
        started.append(Server(tmp_path_factory.mktemp("own"), **settings))
        return started[-1].start()

    yield start
    for server in started:
        server.stop()
