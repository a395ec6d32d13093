"""ipykernel as a sandbox needs it: bounded output that is never lost, and errors with a line."""
