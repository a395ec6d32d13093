"""A session's files, and the store's record of them.

`workspace` is the entry point, and keeps the two alike. `directory` follows one sandbox's copy,
which `layout` writes, and which `ledger` lists and has `intake` store. `layering` moves what has
stopped changing out of the sandbox's memory, as `stacking` plans it. `system` compares a machine's
system with its image. `sharing` and `merging` are for sessions that share files.
"""
