"""Signed URLs that reach HTTP and websocket servers inside sandboxes.

`routes` gives a URL out and recognises a request for one. `exchange` then carries that request
between the client (`visitor`) and the server (`upstream`), and `headers` says what may pass.
"""
