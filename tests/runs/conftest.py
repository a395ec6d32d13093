import pytest


@pytest.fixture(scope="package")
def sharing_server(tmp_path_factory, kind_of_server):
    """Its own, since the sandboxes that it keeps would confuse tests that count them."""
    server = kind_of_server(
        tmp_path_factory.mktemp("sharing"),
        jail_profile="shared",
        runs__shared__idle_s=3600,
        canary="only-the-server-may-see-this",
    )
    yield server.start()
    assert server.stop() == 0
    assert "Traceback" not in server.log, server.log


@pytest.fixture(params=["server", "sharing_server"])
def either(request):
    """A client under each jail profile. Each enforces limits in its own way."""
    return request.getfixturevalue(request.param).client
