"""Serve tools over MCP.

`service` says what can be served, and `tools` is the service for a project's tools. `protocol`
turns any service into an MCP server, which `stdio` and `http` carry.
"""

TOKEN_VARIABLE = "KILN_NB_TOKEN"
