"""Ways for a server's database and blobs to fail."""

import contextlib
import sqlite3


@contextlib.contextmanager
def database(server):
    path = server.data / "kernelgate.db"
    with contextlib.closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as db:
        yield db


@contextlib.contextmanager
def write_lock(server):
    with database(server) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def failing_writes(server, *tables, when="true"):
    """Like a lock that outlasts the server's patience, without the wait."""
    triggers = {f"fail_{t}_{verb}": (verb, t) for t in tables for verb in ("INSERT", "UPDATE")}
    with database(server) as db:
        for name, (verb, table) in triggers.items():
            db.execute(
                f"CREATE TRIGGER {name} BEFORE {verb} ON {table} WHEN {when} BEGIN SELECT RAISE(ABORT, 'failing'); END"
            )
        try:
            yield
        finally:
            for name in triggers:
                db.execute(f"DROP TRIGGER {name}")


@contextlib.contextmanager
def damaged_files(server):
    """Every blob that holds files is cut short, and then mended."""
    with database(server) as db:
        names = [name for (name,) in db.execute("SELECT name FROM blobs WHERE kind = 'files'")]
    whole = {path: path.read_bytes() for path in (server.data / "blobs" / n[:2] / n for n in names)}
    for path, data in whole.items():
        path.write_bytes(data[: len(data) // 2])
    try:
        yield
    finally:
        for path, data in whole.items():
            path.write_bytes(data)
