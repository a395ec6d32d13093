import pytest


@pytest.fixture(scope="session")
def unhurried_server(kind_of_server, tmp_path_factory):
    """Takes no checkpoint of its own accord, so that a test decides which versions have one."""
    server = kind_of_server(
        tmp_path_factory.mktemp("unhurried"),
        checkpoints__after_idle_s=3600,
        checkpoints__after_work_s=3600,
    )
    yield server.start()
    server.stop()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def unhurried(unhurried_server):
    yield unhurried_server.client
    unhurried_server.client.purge_made()
