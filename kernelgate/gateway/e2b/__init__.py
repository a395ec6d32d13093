"""E2B's control API, code interpreter and `envd`, all under `/e2b`.

An E2B sandbox is a Python session, whose id it has, and a record of what only E2B knows. Each of
its other code contexts is a session that shares the first one's files.
"""
