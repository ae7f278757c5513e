"""MCP in both directions: servers that sandboxed code calls, and serving our own tools.

In: `source` is what the runner asks. `settings` and `definitions` turn what people type into server
files, `target` fills in their secrets, and `connection` and `transport` reach them. Out: `serving`.
The SDK takes most of a second to import, so the modules that need it are imported at first use.
"""
