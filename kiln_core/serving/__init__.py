"""Serve a project's tools, or a world, to MCP clients, and its tasks to trainers.

`service` is the interface of what can be served, which `tools` and `worlds` implement. `host` runs
its calls for the SDK's server, sharing out `slots` between clients. `stdio` and `http` carry the
messages, and `screening` finds those that the SDK would leave unanswered.

`training` has the tasks and a session of them, `openenv_app` speaks for it in OpenEnv's terms, and
`guarded` serves that app. `listening` is what both kinds of HTTP server share.
"""

TOKEN_VARIABLE = "KILN_NB_TOKEN"
