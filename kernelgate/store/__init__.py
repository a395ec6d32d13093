"""The record: SQL tables under Alembic, and blobs.

A query is a plain function of a `Connection`. Callers compose them into one transaction and hand
that to `Database.read` or `Database.write`, which run it off the event loop.
"""
