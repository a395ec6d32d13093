"""E2B's control API, code interpreter and `envd`, all under `/e2b`.

A sandbox is a Python session, whose id it has, and a record of what E2B knows beyond that. Its
other contexts are sessions that share the first one's files.
"""
