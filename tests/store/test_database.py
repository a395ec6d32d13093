import contextlib
import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from kernelgate.errors import HostError, StorageError
from kernelgate.store import datadir, keys, sessions, sqlite, tables, usage
from kernelgate.store.prepared import Prepared
from kernelgate.store.sqlite import Sqlite
from tests.store import histories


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


def test_a_prepared_statement_stores_and_reads_what_sqlalchemy_would(store):
    def compare(db):
        session = histories.new_session(db)
        late = {"stdout": "é\0\ud800"}
        sessions.change(db, session.id, late_output=late, state_change=None, dirty=True)
        histories.add_cell(db, session.id, "é\0", ["\0"])
        assert sessions.get(db, session.id).late_output == late
        for table in (tables.sessions, tables.budgets, tables.executions, tables.events):
            (prepared,), (plain,) = Prepared(select(table)).all(db, {}), db.execute(select(table))
            assert [(type(v), v) for v in prepared] == [(type(v), v) for v in plain]
        assert db.scalar(select(tables.sessions.c.state_change.is_(None)))

    store.db.write_now(compare)


def test_a_commit_that_fails_leaves_no_transaction_open(db):
    def break_a_foreign_key(connection):
        connection.exec_driver_sql("PRAGMA defer_foreign_keys=ON")
        usage.charge(connection, "no such key", 1)

    with pytest.raises(StorageError, match="FOREIGN KEY"):
        db.write_now(break_a_foreign_key)
    assert db.write_now(usage.cpu_s_today, "no such key") == 0


def test_after_a_write_waited_in_vain_for_the_lock_the_next_wait_briefly(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_MS", 50)
    with (
        contextlib.closing(Sqlite(tmp_path)) as db,
        contextlib.closing(sqlite3.connect(tmp_path / sqlite.FILE_NAME)) as other,
    ):
        db.migrate()
        db.maintain()
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StorageError, match="locked"):
            db.write_now(keys.listing)
        # From here on, a write that waited in full would hang.
        monkeypatch.setattr(sqlite, "_LOCK_WAIT_MS", 2**30)
        for _ in range(2):
            with pytest.raises(StorageError, match="locked"):
                db.write_now(keys.listing)
        other.rollback()
        assert db.write_now(lambda c: c.exec_driver_sql("PRAGMA busy_timeout").scalar()) == 2**30
    assert (tmp_path / "ballast").exists()


def test_only_a_lack_of_space_costs_the_ballast(db, tmp_path):
    def outgrow_the_limit(connection):
        connection.exec_driver_sql("PRAGMA max_page_count=1")
        connection.exec_driver_sql("CREATE TABLE large AS SELECT zeroblob(1000000)")

    db.maintain()
    with pytest.raises(StorageError, match="no such table"):
        db.write_now(lambda c: c.exec_driver_sql("DELETE FROM missing"))
    assert (tmp_path / "ballast").exists()
    with pytest.raises(StorageError, match="full"):
        db.write_now(outgrow_the_limit)
    assert not (tmp_path / "ballast").exists()


def test_a_directory_that_holds_other_things_is_not_taken_over(tmp_path):
    (tmp_path / "Documents").mkdir()
    with pytest.raises(HostError, match="holds other things"):
        datadir.prepare(tmp_path, 12345, 12345)
    assert tmp_path.stat().st_uid != 12345
