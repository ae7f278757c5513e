"""The built-in tools `llm` and `llm_judge`. Requests are made outside the sandbox, with the keys.

`source` offers the tools, `providers` says where a request goes, `client` sends it, `template`
fills a prompt (inside the sandbox) and `judge` turns a scorer's scores into a question.
"""
