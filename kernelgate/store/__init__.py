"""Persistent storage: SQL tables, which Alembic migrates, and blobs.

A query is a plain function of a `Connection`. Callers compose queries into one transaction and pass
that to `Database.read` or `Database.write`, which run it off the event loop.
"""
