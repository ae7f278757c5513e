import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from kiln_core import CodeTool
from kiln_core.serving.service import Reply, ServedTool

DESK = {"command": sys.executable, "args": [str(Path(__file__).with_name("desk_server.py"))]}
PLAIN = DESK | {"args": [str(Path(__file__).with_name("plain_server.py"))]}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}}
HELLO["clientInfo"] = {"name": "by hand", "version": "1"}
RELAY = """\
from kiln import tools

def run(tool, arguments):
    try:
        return getattr(tools, tool)(**arguments)
    except (tools.ToolCallError, tools.ToolTimeout) as error:
        return f"{type(error).__name__}: {error.message}"
"""


def make_tool(name, code, properties=None, required=(), **fields):
    schema = {"type": "object", "properties": properties or {}, "required": list(required)}
    fields = {"tool_description": f"The {name} tool.", "parameters_schema": schema} | fields
    return CodeTool(name=name, tool_function_name=name, code=code, **fields)


def relay(runner, name, /, **arguments):
    """What sandboxed code gets from `tools.NAME(**arguments)`, or the error that it catches."""
    tool = make_tool("relay", RELAY, uses=(name,))
    result = runner.call(tool, {"tool": name.rpartition(".")[2], "arguments": arguments})
    result.raise_for_failure()
    return result.output


@contextmanager
def http_desk(port=0, *arguments):
    command = [DESK["command"], *DESK["args"], str(port), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={}) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


class LineClient:
    """JSON-RPC over standard input and output, sharing no code with the SDK."""

    def __init__(self, process):
        self.process = process
        self.hello = self.ask("initialize", **HELLO)["result"]
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, **params):
        self.send(id=1, method=method, params=params)
        return self.receive()

    def call(self, tool, /, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)["result"]
        return result["content"][0]["text"], result["isError"]


class Tally:
    """A service with state: each session counts its own calls."""

    name, instructions, stateful = "tally", None, True

    def __init__(self):
        self.sessions = []

    def tools(self):
        return [ServedTool("next", "Count.", {"type": "object"})]

    def open(self):
        self.sessions.append(TallySession())
        return self.sessions[-1]


class TallySession:
    def __init__(self):
        self.calls = 0
        self.closed = threading.Event()

    def call(self, name, arguments, cancel):
        self.calls += 1
        return Reply(str(self.calls))

    def close(self):
        self.closed.set()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
