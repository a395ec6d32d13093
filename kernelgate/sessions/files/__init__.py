"""A session's working directory, and the store's record of it.

`workspace` is the entry point, and keeps the two alike. `directory` follows one sandbox's copy,
which `layout` writes and `intake` stores. `sharing` and `merging` are for sessions that share
files.
"""
