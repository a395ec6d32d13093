"""The HTTP and websocket routes: thin Tornado adapters over the service interface.

No budget, limit or version logic lives here.
"""
