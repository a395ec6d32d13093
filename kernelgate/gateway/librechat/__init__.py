"""LibreChat's code API, under /librechat.

It runs whole programs on files that it names by reference. An upload is a session that has ended,
and so is a call, unless it names a runtime: a session that stays open for one user's later calls.
"""
