import pytest

from tests.gateway.jupyter.wire import Channels, start


@pytest.fixture
def kernel_id(client):
    return start(client)


@pytest.fixture
def channels(client, kernel_id):
    with Channels(client, kernel_id) as opened:
        yield opened
