import contextlib

import pytest

from kernelgate.store import postgres
from kernelgate.store.blobs import DirectoryBlobs
from kernelgate.store.sqlite import Sqlite
from kernelgate.store.store import Store
from tests.cluster import engines


@pytest.fixture(scope="package")
def postgres_server():
    with contextlib.closing(engines.Postgres()) as server:
        yield server.launch().ready()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Empty, and not migrated yet."""
    if request.param == "sqlite":
        opened = Sqlite(tmp_path)
    else:
        opened = postgres.Postgres(request.getfixturevalue("postgres_server").new_database())
    with contextlib.closing(opened):
        yield opened


@pytest.fixture
def store(database, tmp_path):
    return Store(database, DirectoryBlobs(tmp_path / "blobs"))
