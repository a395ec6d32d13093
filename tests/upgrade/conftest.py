import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "release(name): the test is only about that release")


def applies(item, release, store, language):
    marker = item.get_closest_marker("release")
    is_its_release = marker is None or marker.args == (release,)
    return is_its_release and (store == "sqlite" or language == "python")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Drops the cases that are about something that their release or store does not have."""
    for item in [item for item in items if item.path.parent.name == "upgrade"]:
        if "stored" in item.fixturenames:
            release, store = item.callspec.params["stored"]
            language = item.callspec.params.get("language", "python")
            if not applies(item, release, store, language):
                items.remove(item)
