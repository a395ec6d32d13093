"""Leases, interrupted commits and a failover, on real PostgreSQL servers."""

import asyncio
import contextlib
import select
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgate.errors import CommitUnknown, LeaseLost, StorageError
from kernelgate.store import budgets, keys, postgres, workers
from kernelgate.store.blobs import DirectoryBlobs
from kernelgate.store.database import after_commit
from kernelgate.store.lease import WorkerLease
from kernelgate.store.session_journal import SessionJournal
from kernelgate.store.store import Store
from kernelgate.tasks import Tasks
from tests.cluster import engines
from tests.harness import eventually
from tests.store import histories


class Link(socketserver.ThreadingTCPServer):
    """Carries connections to PostgreSQL, and can break the one that sends the next COMMIT."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Carrier)
        self.target = port
        self.breaks = None
        """Either `before` the server gets the COMMIT, or `after` it has answered."""
        self.stays_down = self.is_down = False
        self.refused = 0


class _Carrier(socketserver.BaseRequestHandler):
    def handle(self):
        link, client = self.server, self.request
        if link.is_down:
            link.refused += 1
            return
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", link.target)) as server,
        ):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if link.breaks and source is client and b"COMMIT\0" in data:
                    when, link.breaks, link.is_down = link.breaks, None, link.stays_down
                    if when == "after":
                        server.sendall(data)
                        server.recv(1 << 16)
                    return
                (server if source is client else client).sendall(data)


@pytest.fixture
def link(postgres_server):
    with Link(postgres_server.port) as link:
        threading.Thread(target=link.serve_forever, args=(0.01,), daemon=True).start()
        yield link
        link.shutdown()


@pytest.fixture
def linked(postgres_server, link, tmp_path):
    """A store that is reached through the link."""
    url = postgres_server.new_database().replace(f":{link.target}/", f":{link.server_address[1]}/")
    with contextlib.closing(Store(postgres.Postgres(url), DirectoryBlobs(tmp_path / "b"))) as store:
        yield store


def joined(store, worker_id):
    store.db.write_now(workers.join, worker_id, "a name", "a runtime", "{}")
    return store.under(WorkerLease(worker_id))


def counter(db):
    """A write that gives how often it has been committed."""
    budget_id = db.write_now(histories.new_session).budget_id
    return lambda db: budgets.charge(db, budget_id, cells=1).iterations_used


async def test_nothing_begun_under_a_lease_commits_under_the_next(linked):
    session, count, tasks = linked.db.write_now(histories.new_session), counter(linked.db), Tasks()
    old = joined(linked, "old")
    journal = SessionJournal(old.db, tasks, session.id, lambda _: None)
    assert await journal.commit(count) == 1
    assert linked.db.write_now(workers.remove, "old", 0)
    new = joined(linked, "new")
    journal.record(count)
    for write in (journal.flush(), journal.commit(count), old.db.write(count)):
        with pytest.raises(LeaseLost):
            await write
    assert await new.db.write(count) == 2
    await tasks.close()


def test_a_worker_that_stops_in_the_middle_of_a_statement_can_be_taken_for_dead(postgres_server):
    def stall(db):
        # A pipeline, as for several rows at once, that never gets its end.
        wire = db.connection.driver_connection.pgconn
        wire.enter_pipeline_mode()
        wire.send_query_params(b"SELECT 1", None)
        wire.flush()
        stalled.set()
        removed.wait(60)
        raise LeaseLost("it has woken")

    stalled, removed = threading.Event(), threading.Event()
    db = postgres.Postgres(postgres_server.new_database(), idle_s=1)
    with contextlib.closing(db), ThreadPoolExecutor() as pool:
        db.migrate()
        db.write_now(workers.join, "worker", "a name", "a runtime", "{}")
        pool.submit(db.fenced("worker").write_now, stall)
        assert stalled.wait(60)
        removing = pool.submit(db.write_now, workers.remove, "worker", 0)
        try:
            eventually(lambda: db.read_now(workers.end_stalled_transactions))
            assert removing.result(60)
        finally:
            removed.set()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_write_whose_connection_breaks_at_its_commit_is_made_once(linked, link, when):
    count, effects = counter(linked.db), []

    def change(db):
        after_commit(db, lambda: effects.append("made"))
        return count(db)

    link.breaks = when
    assert linked.db.write_now(change) == 1
    assert (link.breaks, effects, linked.db.write_now(count)) == (None, ["made"], 2)


@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_worker_waits_out_an_outage_to_learn_whether_it_committed(
    linked, link, monkeypatch, when
):
    monkeypatch.setattr(postgres, "_RETRY_S", 0)
    db, count = joined(linked, "worker").db, counter(linked.db)
    link.breaks, link.stays_down = when, True
    writing = db.submit(count)
    await asyncio.to_thread(eventually, lambda: link.refused or writing.done())
    link.is_down = False
    assert (await writing, await db.write(count)) == (1, 2)


def test_a_commit_that_stays_unknown_is_named_and_costs_a_worker_its_lease(
    linked, link, monkeypatch
):
    monkeypatch.setattr(postgres, "_RETRY_S", 0)
    monkeypatch.setattr(postgres, "_IN_DOUBT_S", 0)
    worker, count = joined(linked, "worker").db, counter(linked.db)
    for db in (linked.db, worker):
        # A new connection commits its settings, so one is made before the link is set to break.
        db.read_now(keys.listing)
        link.breaks, link.stays_down = "after", True
        with pytest.raises(CommitUnknown) as raised:
            db.write_now(count)
        assert "may have taken effect" in str(raised.value.refusal())
        link.is_down = False
    for write in (worker.write_now, worker.write_apart):
        with pytest.raises(LeaseLost):
            write(count)
    assert linked.db.write_now(count) == 3


def test_an_outage_is_waited_for_once_and_not_by_each_call(linked, link, monkeypatch):
    monkeypatch.setattr(postgres, "_RETRY_S", 0.2)
    link.breaks, link.stays_down = "before", True
    with pytest.raises(StorageError):
        linked.db.write_now(keys.listing)
    before = link.refused
    for _ in range(5):
        with pytest.raises(StorageError):
            linked.db.write_now(keys.listing)
    assert link.refused - before == 5


def remove_if_silent_since_the_start(db):
    """A replica has been up for longer than any worker could renew its lease there."""
    db.exec_driver_sql("UPDATE workers SET renewed_at = 0")
    [worker] = workers.listing(db)
    return workers.remove(db, worker.id, worker.silent_s)


def test_after_a_failover_writes_go_to_the_new_primary_and_no_worker_is_taken_for_dead():
    with contextlib.ExitStack() as stack:
        old = stack.enter_context(contextlib.closing(engines.Postgres())).launch().ready()
        new = stack.enter_context(contextlib.closing(old.replica())).launch().ready()
        hosts = f"host=127.0.0.1:{old.port}&host=127.0.0.1:{new.port}"
        db = postgres.Postgres(f"postgresql://kernelgate@/postgres?{hosts}")
        stack.callback(db.close)
        db.migrate()
        db.write_now(workers.join, "worker", "a name", "a runtime", "{}")
        db.write_now(keys.create, "before", keys.new_token())

        engines.query(old.url(), "ALTER SYSTEM SET default_transaction_read_only = on")
        engines.query(old.url(), "SELECT pg_reload_conf()")
        [(written,)] = engines.query(old.url(), "SELECT pg_current_wal_flush_lsn()::text")
        replayed = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{written}'"
        eventually(lambda: engines.query(new.url(), replayed))
        engines.query(new.url(), "SELECT pg_promote()")

        db.write_now(keys.create, "after", keys.new_token())
        assert {key.name for key in db.read_now(keys.listing)} == {"before", "after"}
        assert engines.query(old.url(), "SELECT name FROM keys") == [("before",)]
        assert not db.write_now(remove_if_silent_since_the_start)
