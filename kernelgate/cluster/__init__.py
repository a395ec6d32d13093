"""The service across machines: stateless gateways, and workers that hold the sandboxes.

PostgreSQL holds all that must not be lost: the record, the queued work and the leases. Redis
carries calls and says when there is something new, so it can restart empty.
"""
