import pytest

from tests.harness import Client


@pytest.fixture
def new_key(server):
    """Keys on the shared server, whose sessions are purged afterwards."""
    made = []

    def make(**policy):
        made.append(server.new_key(**policy))
        return made[-1]

    yield make
    for key in made:
        with Client(server.url, key.token) as client:
            client.made = key.made
            client.purge_made()
