"""MCP in both directions: servers that sandboxed code calls, and serving our own tools.

In: `source` (what the runner asks), `definitions` (from settings to server files), `credentials`
and `connection`. Out: `serving`. The SDK takes most of a second to import, so only the modules
that speak the protocol import it, and they are imported at the first use.
"""
