import pytest

from tests.harness import Client


@pytest.fixture(scope="module")
def shared(server):
    """Gives one session for each language, which a module's tests share."""
    with Client(server.url, server.client.token) as client:
        made = {}

        def session(language="python"):
            if language not in made:
                made[language] = client.session(language=language, budget={"iterations": 1000})
            return made[language]

        yield session
        client.purge_made()
