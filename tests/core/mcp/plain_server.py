"""An MCP server with no SDK, which starts at once and, like many, does one thing at a time.

To the file $JOURNAL it appends "started", then "received" for each call that arrives, and the name
of each tool that it begins.
$MORE_TOOLS is how many further copies of `echo` it offers, 50 to a page.
"""

import json
import os
import queue
import sys
import threading
import time

TEXT = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
PAIR = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
PAIR["properties"] = {"pair": {"items": [{"type": "integer"}, {"type": "string"}]}}
OUTPUTS = {"pair": PAIR, "count": {"type": "object", "required": ["count"]}}
TOOLS = {
    "echo": lambda text: text,
    "pid": lambda: str(os.getpid()),
    "variable": lambda name, backwards: os.environ[name][:: -1 if backwards else 1],
    "sleep": lambda seconds: time.sleep(seconds) or "awake",
    "users.get-one": lambda: "Ada",
    "pair": lambda pair: {"pair": pair},
    "count": lambda: {"count": 2},
}
TOOLS |= {f"echo_{n}": TOOLS["echo"] for n in range(int(os.environ.get("MORE_TOOLS", 0)))}


def note(event):
    with open(os.environ.get("JOURNAL", os.devnull), "a") as journal:
        print(event, file=journal)


def describe(name):
    schema = {"type": "object"} | (TEXT if name.startswith("echo") else {})
    tool = {"name": name, "description": f"The {name} tool.", "inputSchema": schema}
    return tool | ({"outputSchema": OUTPUTS[name]} if name in OUTPUTS else {})


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        start = int((params or {}).get("cursor", 0))
        page = {"tools": [describe(name) for name in list(TOOLS)[start : start + 50]]}
        return {
            "result": page | ({"nextCursor": str(start + 50)} if start + 50 < len(TOOLS) else {})
        }
    if method == "tools/call":
        note(params["name"])
        value = TOOLS[params["name"]](**params.get("arguments", {}))
        if isinstance(value, dict):
            return {"result": {"content": [], "structuredContent": value}}
        return {"result": {"content": [{"type": "text", "text": value}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


def receive(waiting):
    for request in map(json.loads, sys.stdin):
        if request.get("method") == "tools/call":
            note("received")
        waiting.put(request)
    waiting.put(None)


if __name__ == "__main__":
    note("started")
    waiting = queue.SimpleQueue()
    threading.Thread(target=receive, args=[waiting], daemon=True).start()
    for request in iter(waiting.get, None):
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
