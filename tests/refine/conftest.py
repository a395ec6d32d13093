import pytest

from tests.harness import Client
from tests.refine.scripted import MODEL_KEY, SECRET


@pytest.fixture(scope="session")
def refining(kind_of_server, tmp_path_factory, endpoint):
    """A server whose model is the scripted one."""
    server = kind_of_server(
        tmp_path_factory.mktemp("refining"),
        model__url=endpoint.url,
        model__name="scripted",
        model__key=MODEL_KEY,
        model__retries=2,
        secrets=[SECRET],
    )
    yield server.start()
    assert server.stop() == 0
    assert "Traceback" not in server.log and MODEL_KEY not in server.log, server.log


@pytest.fixture
def client(refining):
    with Client(refining.url, refining.client.token) as client:
        yield client
        client.purge_made()
