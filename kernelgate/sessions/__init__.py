"""The service interface that every front door calls, and its local form.

One `execute` passes through `local` (whose is it?), `admission` (which session?), `live` (whose
turn?) and `cell` (run it), with `keeper` supplying the kernel and `ledger` writing the record.
"""
