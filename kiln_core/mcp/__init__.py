"""The MCP servers that sandboxed code calls. To serve tools, see `kiln_core.serving`.

`servers` is the tool source that a runner asks. `client_settings` and `definitions` turn what
people type into server files, and `target` fills in their secrets. `connection` reaches a server
through `transport` and `http_client`. The SDK takes most of a second to import, so the modules that
need it are imported at first use.
"""
