"""Forks and purges of long histories. No transaction may grow with the history."""

import asyncio
import itertools
import time

import pytest
from sqlalchemy import func, select

from kernelgate.errors import NotFound
from kernelgate.schemas.executions import VersionQuery
from kernelgate.schemas.records import Record
from kernelgate.schemas.sessions import Caller, ForkRequest, SessionQuery
from kernelgate.sessions import fork_record, purging
from kernelgate.store import (
    batches,
    checkpoints,
    documents,
    events,
    holdings,
    manifests,
    records,
    sessions,
    sizes,
    tables,
    usage,
    versions,
)
from tests.store import histories
from tests.store.histories import SETTINGS, add_cell, row_counts

MAX_ROWS, MAX_BYTES = 10, 50_000


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """With these, a history of 20 versions takes as many transactions as one of 1,000 would."""
    monkeypatch.setattr(batches, "MAX_ROWS", MAX_ROWS)
    monkeypatch.setattr(batches, "MAX_BYTES", MAX_BYTES)


@pytest.fixture
def source(store):
    """20 versions, each with an upload and a checkpoint. The last has large output."""

    def fill(db):
        session = histories.new_session(db)
        for n in range(1, 21):
            histories.upload(db, store, session.id, "file", b"%d" % n)
            printed = ["x" * 20_000] * 10 if n == 20 else [str(n)]
            add_cell(db, session.id, f"cell {n}", printed, saved=True)
        documents.replace(db, session.id, b"{}", 0)
        return sessions.get(db, session.id)

    return store.db.write_now(fill)


def fork(store, source, unsaved=None, **request):
    making = fork_record.create(store, SETTINGS, source.id, ForkRequest(**request), unsaved=unsaved)
    return asyncio.run(making)[0]


def after_each_write(monkeypatch, store, action):
    write = store.db.write

    async def write_and_act(*arguments, **options):
        result = await write(*arguments, **options)
        await action()
        return result

    # An action may itself write batches, so it must not run within the turn of one.
    for name in ("write", "write_batch"):
        monkeypatch.setattr(store.db, name, write_and_act)


def largest_transaction(monkeypatch, store, work):
    """The most rows, and the most bytes of output, that one transaction added or removed."""

    def measure(db):
        output = db.scalar(select(func.sum(sizes.EVENT))) or 0
        return sum(row_counts(db).values()), output

    async def note():
        seen.append(store.db.read_now(measure))

    seen = [store.db.read_now(measure)]
    with monkeypatch.context() as patch:
        after_each_write(patch, store, note)
        work()
    steps = list(itertools.pairwise(seen))
    return [max(abs(after[n] - before[n]) for before, after in steps) for n in (0, 1)]


def history(db, session_id):
    def facts(version):
        printed = [message.content["text"] for message in events.outputs(db, version.execution_id)]
        files = manifests.get(db, session_id, version.manifest)
        return version.version, version.code, printed, files, version.version in restorable

    restorable = checkpoints.restorable(db, session_id, bool)
    return [facts(version) for version in versions.page(db, session_id, VersionQuery(limit=100))]


def test_a_fork_and_a_purge_take_only_small_transactions(store, source, monkeypatch):
    expected, made = store.db.read_now(history, source.id), []
    blobs = store.db.read_now(holdings.names)
    rows, size = largest_transaction(monkeypatch, store, lambda: made.append(fork(store, source)))
    assert rows <= MAX_ROWS and size <= MAX_BYTES

    def purge(session):
        return lambda: asyncio.run(purging.purge(store, session.id))

    rows, size = largest_transaction(monkeypatch, store, purge(source))
    assert rows <= MAX_ROWS and size <= MAX_BYTES
    assert len(expected) == 20 and store.db.read_now(history, made[0].id) == expected
    assert made[0].row_bytes == source.row_bytes and made[0].state_change is None
    assert store.db.read_now(holdings.names) == blobs

    # This one also deletes the row of each pack that a checkpoint held.
    rows, size = largest_transaction(monkeypatch, store, purge(made[0]))
    assert rows <= 1.5 * MAX_ROWS and size <= MAX_BYTES
    assert store.db.read_now(row_counts) == {} and list(store.blobs.names()) == []


def test_a_fork_keeps_its_own_line_and_every_upload_and_nothing_else(store):
    def fill(db):
        session = histories.new_session(db)
        add_cell(db, session.id, "root", saved=True)
        forgotten = histories.upload(db, store, session.id, "a")
        add_cell(db, session.id, "other branch", saved=True)
        manifests.forget_uploads(db, session.id, "a")
        sessions.change(db, session.id, version=1, state_version=1, manifest=manifests.EMPTY)
        replaced = histories.upload(db, store, session.id, "b")
        current = histories.upload(db, store, session.id, "b")
        add_cell(db, session.id, "this branch")
        add_cell(db, session.id, "later", saved=True)
        return session, forgotten, {replaced, current}

    source, _, kept = store.db.write_now(fill)
    made = fork(store, source, version=3)
    asyncio.run(purging.purge(store, source.id))
    found = [(facts[1], facts[-1]) for facts in store.db.read_now(history, made.id)]
    assert found == [("root", True), ("this branch", False)]
    assert set(store.blobs.names()) == kept


def test_a_fork_is_unseen_until_it_is_whole_and_is_of_one_moment(store, source, monkeypatch):
    expected, listed = store.db.read_now(history, source.id), []
    sleeping = store.db.write_now(histories.add_checkpoint, source.id, of_version=False)

    async def go_on():
        caller = Caller(key_id=source.key_id)
        listed.append(len(store.db.read_now(sessions.page, caller, SessionQuery())))
        if len(listed) < 3:
            store.db.write_now(checkpoints.drop, sleeping)
            store.db.write_now(add_cell, source.id, "meanwhile", saved=True)

    after_each_write(monkeypatch, store, go_on)
    made = fork(store, source)
    assert set(listed[:-1]) == {1} and listed[-1] == 2
    assert store.db.read_now(history, made.id) == expected
    assert not store.db.read_now(checkpoints.get, made.checkpoint_id).of_version
    assert made.state_change is None


def test_a_fork_whose_source_is_purged_meanwhile_leaves_nothing(store, source, monkeypatch):
    writes = []

    async def purge_source():
        writes.append(None)
        if len(writes) == 15:
            await purging.purge(store, source.id)

    after_each_write(monkeypatch, store, purge_source)
    with pytest.raises(NotFound, match=source.id):
        fork(store, source)
    assert store.db.read_now(row_counts) == {} and list(store.blobs.names()) == []


class Killed(BaseException):
    """Nothing handles it, so the database is left as by `kill -9`."""


def killed_midway(monkeypatch, store, work):
    writes = []

    async def die():
        writes.append(None)
        if len(writes) == 10:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        after_each_write(patch, store, die)
        work()


def test_a_fork_or_a_purge_that_was_killed_is_cleaned_up(store, source, monkeypatch):
    db = store.db
    rows, used = db.read_now(row_counts), db.read_now(usage.stored_bytes, source.key_id)
    killed_midway(monkeypatch, store, lambda: fork(store, source))
    asyncio.run(purging.recover(store))
    assert db.read_now(row_counts) == rows
    assert db.read_now(usage.stored_bytes, source.key_id) == used

    # In a cluster, the other workers must first see that nobody is at it.
    killed_midway(monkeypatch, store, lambda: asyncio.run(purging.purge(store, source.id)))
    with pytest.raises(NotFound):
        db.read_now(sessions.get, source.id)
    asyncio.run(purging.expire(store, SETTINGS))
    assert db.read_now(row_counts)["sessions"] == 1
    db.write_now(sessions.change, source.id, active_at=time.time() - 301)
    asyncio.run(purging.expire(store, SETTINGS))
    asyncio.run(store.sweep())
    assert db.read_now(row_counts) == {} and list(store.blobs.names()) == []


def test_a_fork_of_state_that_no_checkpoint_holds_says_so(store):
    source = store.db.write_now(histories.new_session)
    store.db.write_now(add_cell, source.id, saved=True)
    assert fork(store, source, "the disk is full").state_change.cause == "the disk is full"
    store.db.write_now(sessions.change, source.id, dirty=True)
    assert fork(store, source).state_change.restored_from == 1

    store.db.write_now(add_cell, source.id)
    store.db.write_now(sessions.change, source.id, dirty=False, last_version=3, state_version=3)
    during_a_cell = fork(store, source)
    assert (during_a_cell.version, during_a_cell.state_version) == (2, 1)
    assert during_a_cell.state_change.missing_versions == [2]


def test_lineage_and_restorable_give_only_what_is_asked_for(store, source):
    read = store.db.read_now
    assert read(versions.lineage, source.id, 20, "base", limit=3) == [18, 19, 20]
    assert read(versions.lineage, source.id, 10, "parent", after=8) == [9, 10]
    assert read(versions.lineage, source.id, 0, "parent") == []
    assert list(read(checkpoints.restorable, source.id, bool, [7, 99])) == [7]
    assert read(checkpoints.restorable, source.id, lambda _: False, [7]) == {}


def test_retention_deletes_in_small_transactions(store, monkeypatch):
    def fill(db):
        for n in range(35):
            records.put(db, Record(kind="run", name=str(n), value="", expires_at=1))
            sessions.change(db, histories.new_session(db).id, ended_at=1)
            db.execute(tables.audit.insert(), {"at": 1, "action": "", "outcome": "", "details": {}})
        records.put(db, Record(kind="other", name="1", value="kept"))

    store.db.write_now(fill)
    expire = lambda: asyncio.run(purging.expire(store, SETTINGS))  # noqa: E731
    assert largest_transaction(monkeypatch, store, expire)[0] == MAX_ROWS
    assert store.db.read_now(row_counts)["records"] == 1
    assert store.db.read_now(lambda db: db.execute(select(tables.audit)).all()) == []
    assert {s.end_requested for s in store.db.read_now(sessions.overdue, None)} == {"purge"}
    assert len(store.db.read_now(sessions.overdue, None)) == 35
