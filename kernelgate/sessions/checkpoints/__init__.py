"""Decides when a checkpoint is taken, and stores, thins and restores checkpoints.

`policy` says when one is due, and `saver` takes a session's. `store` writes and restores them for
the whole server, with `backlog`, `cache` and `standbys`. `thinning` deletes them to fit quotas.
"""
