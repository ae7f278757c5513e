"""Serve tools over MCP.

`service` says what can be served, and `tools` is the service for a project's tools. `host` puts any
service to work behind the SDK's server, which `stdio` and `http` carry.
"""

TOKEN_VARIABLE = "KILN_NB_TOKEN"
