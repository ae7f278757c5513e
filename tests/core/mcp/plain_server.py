"""An MCP server with no SDK, which starts at once and, like many, does one thing at a time.

It appends "started", and then the name of each tool that it begins, to the file $JOURNAL.
"""

import json
import os
import sys
import time

TEXT = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
PAIR = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
PAIR["properties"] = {"pair": {"items": [{"type": "integer"}, {"type": "string"}]}}
TOOLS = {
    "echo": lambda text: text,
    "pid": lambda: str(os.getpid()),
    "variable": lambda name, backwards: os.environ[name][:: -1 if backwards else 1],
    "sleep": lambda seconds: time.sleep(seconds) or "awake",
    "users.get-one": lambda: "Ada",
    "pair": lambda pair: {"pair": pair},
    "count": lambda: {"count": 2},
}


def note(event):
    with open(os.environ.get("JOURNAL", os.devnull), "a") as journal:
        print(event, file=journal)


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        tools = {
            name: {
                "name": name,
                "description": f"The {name} tool.",
                "inputSchema": {"type": "object"},
            }
            for name in TOOLS
        }
        tools["echo"]["inputSchema"] |= TEXT
        tools["pair"]["outputSchema"] = PAIR
        tools["count"]["outputSchema"] = {"type": "object", "required": ["count"]}
        return {"result": {"tools": list(tools.values())}}
    if method == "tools/call":
        note(params["name"])
        value = TOOLS[params["name"]](**params.get("arguments", {}))
        if isinstance(value, dict):
            return {"result": {"content": [], "structuredContent": value}}
        return {"result": {"content": [{"type": "text", "text": value}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    note("started")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
