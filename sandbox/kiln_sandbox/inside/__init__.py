"""The modules that run inside the sandbox, beside the author's code.

These modules import little, and prefer C modules such as `_json` to the Python around them: `json`
and `socket` alone would add a fifth to the cost of every fork.
"""
