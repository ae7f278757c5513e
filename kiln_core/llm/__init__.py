"""The one client for every model request, and the built-in tools `llm` and `llm_judge`.

`providers` says where a request goes, and `client` sends it and retries it, in one of the two
protocols. `llm_tools` offers the tools. Requests are made outside the sandbox, with the keys.
"""
