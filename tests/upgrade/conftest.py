import re

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """CI upgrades SQLite's store, and wakes its Python session."""
    for item in items:
        if item.path.parent.name == "upgrade" and re.search(
            r"postgresql|-go|-javascript", item.name
        ):
            item.add_marker(pytest.mark.thorough)
