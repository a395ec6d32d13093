import asyncio
import os

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select

from kernelgate import resources
from kernelgate.errors import OverQuota
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import ForkRequest
from kernelgate.sessions import fork_record, purging
from kernelgate.store import (
    checkpoints,
    documents,
    executions,
    manifests,
    orders,
    records,
    tables,
    usage,
)
from kernelgate.store.manifests import Entry
from kernelgate.store.store import Store
from tests.store import histories
from tests.store.histories import SETTINGS

TEXT = "é" * 10_000
TEXT_BYTES = 20_000


def fill(db, store, session):
    """Stores one of everything. Gives how much each added to the key's usage."""
    added, id = {}, session.id
    path = os.urandom(100).hex()
    links = {
        str(n): Entry(path=str(n), type="link", modified_ns=0, target=os.urandom(250).hex())
        for n in range(100)
    }
    record = Record(kind="a", name="b", value=TEXT, key_id=session.key_id, session_id=id)
    queued = histories.add_execution(db, session, "", hidden=True)
    for name, step in {
        "hidden code": lambda: histories.add_execution(db, session, TEXT, hidden=True),
        "outcome": lambda: executions.change(db, queued, status="ok", outcome=TEXT, pieces=[]),
        "order": lambda: orders.add(db, "an order", session.key_id, id, TEXT),
        "manifest": lambda: manifests.add(db, id, links),
        "notebook": lambda: documents.replace(db, id, TEXT.encode(), 0),
        "record": lambda: records.put(db, record),
        "output": lambda: histories.add_cell(db, id, printed=[TEXT]),
        "upload": lambda: histories.upload(db, store, id, path, b""),
        "checkpoint": lambda: histories.add_checkpoint(db, id),
    }.items():
        before = usage.stored_bytes(db, session.key_id)
        step()
        added[name] = usage.stored_bytes(db, session.key_id) - before
    return added


def test_all_that_a_key_stores_counts_until_it_is_purged(store):
    session = store.db.write_now(histories.new_session)
    added = store.db.write_now(fill, store, session)
    assert added.pop("upload") > 400 and added.pop("checkpoint") > 256
    assert {name: size for name, size in added.items() if size < TEXT_BYTES} == {}
    asyncio.run(purging.purge(store, session.id))
    assert store.db.read_now(usage.stored_bytes, session.key_id) == 0
    assert store.db.read_now(histories.row_counts) == {}


def test_what_is_removed_gives_back_exactly_what_it_took(store):
    def come_and_go(db):
        session = histories.new_session(db)
        documents.replace(db, session.id, b"{}", 0)
        before = usage.stored_bytes(db, session.key_id)
        orders.add(db, "a run", session.key_id, None, TEXT)
        orders.remove(db, "a run")
        documents.replace(db, session.id, TEXT.encode(), 1)
        documents.replace(db, session.id, b"{}", 2)
        manifests.add_upload(db, session.id, 1, Entry(path="é/é", type="file", modified_ns=0))
        manifests.forget_uploads(db, session.id, "é")
        checkpoints.drop(db, histories.add_checkpoint(db, session.id))
        return usage.stored_bytes(db, session.key_id) - before

    assert store.db.write_now(come_and_go) == 0


def test_a_forks_copy_counts_and_one_that_does_not_fit_leaves_nothing(store):
    session = store.db.write_now(histories.new_session, storage_mb=1)
    store.db.write_now(histories.add_cell, session.id, "x" * 200_000, ["y" * 200_000])
    alone = store.db.read_now(usage.stored_bytes, session.key_id)
    asyncio.run(fork_record.create(store, SETTINGS, session.id, ForkRequest()))
    assert store.db.read_now(usage.stored_bytes, session.key_id) == 2 * alone

    rows = store.db.read_now(histories.row_counts)
    with pytest.raises(OverQuota, match="1 MB of storage"):
        asyncio.run(fork_record.create(store, SETTINGS, session.id, ForkRequest()))
    assert store.db.read_now(histories.row_counts) == rows
    assert store.db.read_now(usage.stored_bytes, session.key_id) == 2 * alone


def test_the_migration_counts_older_data_as_if_it_were_stored_today(database, tmp_path_factory):
    today = Store.embedded(tmp_path_factory.mktemp("today"))
    session = today.db.write_now(histories.new_session)
    today.db.write_now(fill, today, session)

    def store_uncounted(old, new):
        config = Config(attributes={"connection": old})
        config.set_main_option("script_location", str(resources.folder("migrations")))
        command.upgrade(config, "0002")
        released = MetaData()
        released.reflect(old)
        for table in released.sorted_tables:
            if table.name in tables.metadata.tables:
                for row in new.execute(select(tables.metadata.tables[table.name])).mappings():
                    values = {**row, "output_bytes": 0}
                    if table.name == "records":
                        values["size"] = 0
                    old.execute(insert(table), {c.name: values[c.name] for c in table.c})

    today.db.read_now(lambda new: database._alter(lambda old: store_uncounted(old, new)))
    database.migrate()
    expected = today.db.read_now(usage.stored_bytes, session.key_id)
    today.close()
    assert database.read_now(usage.stored_bytes, session.key_id) == expected
