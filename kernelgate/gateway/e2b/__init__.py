"""E2B's control API, code interpreter and `envd` (its API for files and commands), under `/e2b`.

An E2B sandbox is a group of sessions, and a record of what only E2B knows. E2B calls each kernel in
it a *code context*, and here each context is one session. The *main* one is the first: a Python
session whose id is the sandbox's. The others share its files.
"""
