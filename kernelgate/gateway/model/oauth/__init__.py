"""OAuth 2.1 for MCP clients that cannot send a key. Its tokens reach `/mcp` and nothing else.

Nothing is stored until someone consents with a valid key: a client's registration and a pending
request are signed and travel with the client. A client may also name itself by the URL of a
metadata document, and not register.
"""
