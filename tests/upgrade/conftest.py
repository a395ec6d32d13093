import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "release(name): the test is only about that release")
    config.addinivalue_line("markers", "any_store: the database makes no difference to the test")


def applies(item):
    release, store = item.callspec.params["stored"]
    marker = item.get_closest_marker("release")
    # Both databases store every language alike.
    is_python = item.callspec.params.get("language", "python") == "python"
    needs_each_store = is_python and not item.get_closest_marker("any_store")
    return (marker is None or marker.args == (release,)) and (store == "sqlite" or needs_each_store)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Drops the cases that do not apply to their release or their store."""
    for item in [item for item in items if item.path.parent.name == "upgrade"]:
        if "stored" in item.fixturenames and not applies(item):
            items.remove(item)
