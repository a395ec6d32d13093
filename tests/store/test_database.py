import contextlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kernelgate.errors import HostError, StorageError
from kernelgate.store import datadir, keys, tables
from kernelgate.store.sqlite import Sqlite


@pytest.fixture
def db(tmp_path):
    with contextlib.closing(Sqlite(tmp_path)) as database:
        database.migrate()
        yield database


def test_the_migrations_lead_to_the_declared_schema(db):
    db.migrate()
    assert (
        db.write_now(lambda c: compare_metadata(MigrationContext.configure(c), tables.metadata))
        == []
    )
    assert db.write_now(lambda c: c.exec_driver_sql("PRAGMA journal_mode").scalar()) == "wal"


def test_a_database_from_a_newer_release_is_refused(db):
    db.write_now(lambda c: c.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StorageError, match="newer kernelgate"):
        db.migrate()


def test_a_failed_transaction_leaves_nothing(db):
    def half(connection):
        keys.create(connection, "name", "token")
        raise ValueError

    with pytest.raises(ValueError):
        db.write_now(half)
    assert db.write_now(keys.listing) == []


def test_a_directory_that_holds_other_things_is_not_taken_over(tmp_path):
    (tmp_path / "Documents").mkdir()
    with pytest.raises(HostError, match="holds other things"):
        datadir.prepare(tmp_path, 12345, 12345)
    assert tmp_path.stat().st_uid != 12345
