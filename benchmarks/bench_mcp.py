"""The same ten small tools are served by `kiln-nb serve`, confined, and by FastMCP, unconfined.
The official client calls both. "Ready" runs from starting the process to the reply to its first
call. Calls are made back to back, in rounds that take turns between the servers; a figure is the
median. A nested call is timed inside a sandboxed tool that calls the FastMCP server, in turn with
the official client calling that server directly. Each has its own server process, and those differ
in speed, so the figure is the middle one of five pairs. Fifty HTTP clients connect, then make 10
calls each; every answer is checked. Model calls go to a loopback server that takes 100 ms to
answer. Large texts are echoed, and so travel both ways; `serve` is then called line by line, and
the nested server uses no SDK, so that the other end's cost stays small. Many tools are copies of
one, and the server that has many lists 50 a page.
"""

import asyncio
import json
import os
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from unittest import mock

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.harness import Figure, median_time
from dev import peer_python
from kiln_core import CodeScorer, CodeTool, Project, Runner
from tests.core.llm.model_server import JUDGED, ModelServer
from tests.core.mcp.helpers import PLAIN, LineClient, relay

ROUNDS, CALLS, CLIENTS = 20, 20, 50
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused; each client would load certificates.
NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
TIMED_INSIDE = """\
import time
from kiln import tools

def run(calls):
    seconds = []
    for a in range(calls):
        started = time.perf_counter()
        tools.add_0(a=a, b=1)
        seconds.append(time.perf_counter() - started)
    return seconds
"""
# FastMCP would otherwise be free to look for a newer release of itself.
PEER_ENV = {"FASTMCP_CHECK_FOR_UPDATES": "off"}


def tool(name: str, code: str, properties: dict, **fields: object) -> CodeTool:
    return CodeTool(
        name=name,
        tool_function_name=name,
        tool_description="Add two numbers.",
        parameters_schema={"type": "object", "properties": properties},
        code=code,
        **fields,
    )


def stdio(command: list[str]) -> Client:
    return Client(StdioServerParameters(command=command[0], args=command[1:], env=PEER_ENV))


async def timed_calls(client: Client, count: int) -> list[float]:
    seconds = []
    for a in range(count):
        started = time.perf_counter()
        result = await client.call_tool("add_0", {"a": a, "b": 1})
        seconds.append(time.perf_counter() - started)
        assert result.content[0].text == str(a + 1), result
    return seconds


async def ready_times(*commands: list[str]) -> list[float]:
    seconds: list[list[float]] = [[] for _ in commands]
    for _ in range(3):
        for command, taken in zip(commands, seconds, strict=True):
            started = time.perf_counter()
            async with stdio(command) as client:
                await client.list_tools()
                await timed_calls(client, 1)
                taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in seconds]


async def call_times(*commands: list[str]) -> list[float]:
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(stdio(command)) for command in commands]
        seconds: list[list[float]] = [[] for _ in commands]
        for _ in range(ROUNDS):
            for client, taken in zip(clients, seconds, strict=True):
                taken += await timed_calls(client, CALLS)
    return [statistics.median(taken) for taken in seconds]


async def nested_times(project: Project, command: list[str]) -> tuple[float, float]:
    nested: list[float] = []
    direct: list[float] = []
    with Runner(project) as runner:
        entry = {"command": command[0], "args": command[1:], "env": PEER_ENV}
        runner.catalog.servers.add("peer", entry)
        timer = runner.catalog.pin(tool("timer", TIMED_INSIDE, {}, uses=("add_0",)))
        async with stdio(command) as client:
            for _ in range(ROUNDS):
                nested += runner.call(timer, {"calls": CALLS}).value
                direct += await timed_calls(client, CALLS)
    return statistics.median(nested), statistics.median(direct)


@asynccontextmanager
async def http_server(command: list[str]) -> AsyncIterator[str]:
    """Start a command whose last argument is a port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, str(address[1])], env=os.environ | PEER_ENV, **quiet
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as knock:
                    if knock.connect_ex(address) == 0:
                        break
                await asyncio.sleep(0.05)
            yield f"http://127.0.0.1:{address[1]}/mcp"
        finally:
            server.terminate()


async def crowd_rate(command: list[str]) -> float:
    async with http_server(command) as url, AsyncExitStack() as stack:
        clients = []
        for _ in range(CLIENTS):
            http = await stack.enter_async_context(httpx2.AsyncClient(timeout=60, verify=TLS))
            client = Client(streamable_http_client(url, http_client=http))
            clients.append(await stack.enter_async_context(client))
            await client.list_tools()
        started = time.perf_counter()
        answered = await asyncio.gather(*(timed_calls(client, 10) for client in clients))
        return sum(map(len, answered)) / (time.perf_counter() - started)


def judged_rate() -> float:
    rows = [{"output": str(number)} for number in range(400)]
    scorer = CodeScorer(name="ok", code=JUDGED, uses=("llm_judge",))
    with ModelServer() as model, Runner() as runner:
        model.answer = lambda _: time.sleep(0.1) or '{"ok": "pass"}'
        with mock.patch.dict(os.environ, OPENAI_BASE_URL=model.url, OPENAI_API_KEY="made-up"):
            runner.score(scorer, output="warm")
            started = time.perf_counter()
            report = runner.score_rows([scorer], rows, progress=False)
            seconds = time.perf_counter() - started
    assert report.to_pandas()["ok"].sum() == len(rows)
    return len(rows) / seconds


def project_of(folder: Path, count: int) -> Project:
    project = Project.open(folder / f"{count} tools", create=True)
    echo = project.tools.save(tool("echo", "def run(text): return text", {"text": {}}))
    fields = json.loads(echo.path.read_text())
    for number in range(1, count):
        name = f"echo_{number}"
        (copy := echo.folder.with_name(f"{number} - {name}")).mkdir()
        own = {"id": str(number), "name": name, "tool_function_name": name}
        (copy / echo.path.name).write_text(json.dumps(fields | own))
        (copy / echo.code_path.name).write_text(f"def {name}(): pass\n{echo.code}")
    return project


def serving_at_size(folder: Path, count: int, megabytes: int) -> Iterator[Figure]:
    command = [sys.executable, "-m", "kiln_nb", "serve", project_of(folder, count).folder]
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        client = LineClient(process)
        yield Figure(f"`serve` with {count:,} tools: ready", time.perf_counter() - started)
        assert len(client.ask("tools/list")["result"]["tools"]) == count
        yield Figure("the same: a listing", median_time(lambda: client.ask("tools/list"), 3, 0))
        yield Figure("the same: a call", median_time(lambda: client.call("echo", text="a"), 50))
        text = "a" * megabytes * 10**6
        assert client.call("echo", text=text) == (text, False)
        seconds = median_time(lambda: client.call("echo", text=text), 3, 0)
        yield Figure(f"the same: {megabytes} MB both ways", seconds)


def calling_at_size(count: int, megabytes: int) -> Iterator[Figure]:
    with Runner() as runner:
        started = time.perf_counter()
        status = runner.catalog.servers.add("many", PLAIN | {"env": {"MORE_TOOLS": count}})
        yield Figure(f"adding a server with {count:,} tools", time.perf_counter() - started)
        assert len(status.tools) > count
        text = "a" * megabytes * 10**6
        assert relay(runner, "echo", text=text) == text
        seconds = median_time(lambda: relay(runner, "echo", text=text), 3, 0)
        yield Figure(f"the same: a nested call, {megabytes} MB both ways", seconds)


def measure() -> Iterator[Figure]:
    peer = [str(peer_python("fastmcp")), str(Path(__file__).parent / "peers/fastmcp_tools.py")]
    with tempfile.TemporaryDirectory() as folder:
        project = Project.open(Path(folder, "served"), create=True)
        for number in range(10):
            project.tools.save(tool(f"add_{number}", "def run(a, b): return a + b", NUMBERS))
        ours = [sys.executable, "-m", "kiln_nb", "serve", str(project.folder)]

        yield Figure("`serve` is ready", *asyncio.run(ready_times(ours, peer)), "FastMCP", "sooner")
        fresh, reused, theirs = asyncio.run(call_times(ours, [*ours, "--reuse"], peer))
        yield Figure("a served call", fresh, theirs, "FastMCP", "at most twice")
        yield Figure("a served call, `--reuse`", reused, theirs, "FastMCP", "no longer")

        callers = (Project.open(Path(folder, f"calling {n}"), create=True) for n in range(5))
        pairs = [asyncio.run(nested_times(calling, peer)) for calling in callers]
        nested, direct = sorted(pairs, key=lambda pair: pair[0] - pair[1])[2]
        yield Figure("a nested MCP call", nested, direct, "called directly")
        yield Figure("what nesting adds", nested - direct, target="under 0.5 ms")

        theirs = asyncio.run(crowd_rate(peer))
        for mode, flags in (("by default", []), ("`--reuse`", ["--reuse"])):
            rate = asyncio.run(crowd_rate([*ours, *flags, "--http", "--no-token", "--port"]))
            yield Figure(f"50 HTTP clients, {mode}", rate, theirs, "FastMCP", "none lost", "/s")
        for count, megabytes in (1_000, 1), (10_000, 10):
            yield from serving_at_size(Path(folder), count, megabytes)
            yield from calling_at_size(count, megabytes)
    yield Figure(
        "rows judged by a model", judged_rate(), target="160 at most: 16 at once", unit="/s"
    )
