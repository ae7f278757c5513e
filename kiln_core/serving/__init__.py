"""Serve a project's tools, or a world, to MCP clients.

`service` is the interface of what can be served, which `tools` and `worlds` implement. `host` runs
its calls for the SDK's server, sharing out `slots` between clients. `stdio` and `http` carry the
messages, and `screening` finds those that the SDK would leave unanswered.
"""

TOKEN_VARIABLE = "KILN_NB_TOKEN"
