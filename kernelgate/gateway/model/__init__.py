"""The model's routes: one set of tools, served as a plugin at `/plugin` and as MCP at `/mcp`.

Every text that a tool returns is redacted and bounded. The `mcp` SDK is slow to import, so only
`mcp_server` and `oauth.provider` import it, and they are loaded by the first request for them.
"""
