import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """CI runs the long sequences on SQLite. On PostgreSQL it checks the data, and wakes a fork."""
    long = ("test_a_sleeping_session_wakes_whole", "test_a_program_on_the_released_sdk")
    for item in items:
        if item.name.startswith(long) and "postgresql" in item.name:
            item.add_marker(pytest.mark.thorough)
