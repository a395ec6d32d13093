"""A session's state, and the commands that change it.

One `execute` passes through `admission` (which session?) and `session` (whose turn, and on which
kernel?) into `executions`.
"""
