"""The kinds of work that take turns in a session. Each can run, stop and be refused."""
