"""Serving, with both versions of the official client, and one written from the specification."""

import asyncio
import json
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import httpx2
import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

from kiln_core import Grants, KilnError, Project, Runner
from kiln_core.serving.http import HttpServer
from kiln_core.serving.service import Reply
from kiln_core.serving.slots import SHARED_SLOTS, Slots
from kiln_core.serving.tools import ToolService
from tests.core.mcp.helpers import HELLO, LineClient, Tally, eventually, make_tool

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused; each client would load certificates.
MODES = pytest.mark.parametrize("mode", ["auto", "legacy"])
NOISY = """\
import os
print("at import")

def run():
    print("in run")
    os.write(1, b"to descriptor 1\\n")
    return "quiet"
"""
HANG = """\
import os, pathlib, time

def run(path):
    pathlib.Path(path).write_text(str(os.getpid()))
    time.sleep(600)
"""
CALL = b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"show","arguments":%b},"id":%b}'
UNREADABLE = {
    CALL % (rb'{"id": 1, "text": "\ud83d"}', b"11"): (11, -32700),
    CALL % (b'{"a":' + b"[" * 300 + b"]" * 300 + b"}", b'"deep"'): ("deep", -32700),
    CALL % (b'{"a":' + b"[" * 50_000 + b"]" * 50_000 + b"}", b"13"): (13, -32700),
    CALL % (b'{"text": "caf\xe9"}', b"14"): (14, -32700),
    CALL % (b"{}", b"1.5"): (None, -32600),
    b'{"jsonrpc":"2.0","id":15,"method":"tools/call","params":[1]}': (15, -32602),
    b'{"id":16,"method":"ping"}': (16, -32600),
    b'{"jsonrpc":"2.0","id":17}': (17, -32600),
    b'{"jsonrpc":"2.0","id":18,"method":"pi': (18, -32700),
    b'[{"jsonrpc":"2.0","id":19,"method":"ping"}]': (None, -32600),
    b"not JSON": (None, -32700),
}
COUNT = "calls = []\ndef run():\n    calls.append(1)\n    return len(calls)"


@pytest.fixture
def project(project):
    project.tools.save(make_tool("show", "def run(**given): return ascii(given)"))
    project.tools.save(make_tool("twice", "def run(n): return n * 2", {"n": {"type": "integer"}}))
    project.tools.save(make_tool("noisy", NOISY))
    project.tools.save(make_tool("hang", HANG, timeout_seconds=600))
    project.tools.save(make_tool("count", COUNT))
    project.tools.save(make_tool("read", "def run(path): return open(path).read()"))
    return project


@pytest.fixture
def shared(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.fixture
def server(project, shared):
    runner = Runner(project, grants=Grants(write=[shared]))
    with runner, HttpServer(ToolService(runner)) as server:
        yield server


@asynccontextmanager
async def connect(server, **options):
    async with (
        httpx2.AsyncClient(headers=server.headers, timeout=60, trust_env=False, verify=TLS) as http,
        Client(streamable_http_client(server.url, http_client=http), **options) as client,
    ):
        yield client


async def text_of(client, tool, /, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


def serve(project, *flags):
    return [sys.executable, "-m", "kiln_nb", "serve", str(project.folder), *map(str, flags)]


def hanging_process(path):
    return psutil.Process(int(eventually(lambda: path.exists() and path.read_text())))


@pytest.mark.parametrize("sdk", [1, 2])
def test_stdio_line_by_line(project, shared, tmp_path, beside_kiln_ai, sdk):
    env = beside_kiln_ai if sdk == 1 else None
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": env}
    with subprocess.Popen(serve(project, "--allow-write", shared), **pipes) as process:
        client = LineClient(process)
        assert client.hello["capabilities"]["tools"]["listChanged"]
        listed = {tool["name"]: tool for tool in client.ask("tools/list")["result"]["tools"]}
        assert listed["twice"]["inputSchema"] == project.tools["twice"].parameters_schema

        # Each line read is parsed as JSON, so a stray print would fail here.
        assert client.call("noisy") == ("quiet", False)
        sent = {"a": "3", "b": "[1]", "c": None, "d": 1.0, "e": 10**30, "self": {"é": [True]}}
        assert client.call("show", **sent) == (ascii(sent), False)
        text, failed = client.call("twice", n="3")
        assert failed and "integer" in text
        assert [client.call("count")[0] for _ in range(2)] == ["1", "1"]
        assert client.ask("tools/call", name="absent")["error"]["code"] == -32602
        (tmp_path / "private").write_text("mine")
        text, failed = client.call("read", path=str(tmp_path / "private"))
        assert failed and "PermissionError" in text

        process.stdin.write(CALL % (rb'{"text": "\ud83d"}', b"7") + b"\n")
        process.stdin.flush()
        assert client.receive()["id"] == 7
        hang = {"name": "hang", "arguments": {"path": str(shared / "pid")}}
        client.send(id=2, method="tools/call", params=hang)
        hanging = hanging_process(shared / "pid")
        client.send(method="notifications/cancelled", params={"requestId": 2})
        eventually(lambda: not hanging.is_running())
        if sdk == 1:
            assert client.receive()["error"]["message"] == "Request cancelled"

        project.tools.save(make_tool("fresh", "def run(): return 'new'"))
        assert client.receive()["method"] == "notifications/tools/list_changed"
        assert client.call("fresh") == ("new", False)

        (shared / "pid").unlink()
        client.send(id=3, method="tools/call", params=hang)
        hanging = hanging_process(shared / "pid")
        process.stdin.close()
        process.terminate()
        assert process.wait() == 0
        eventually(lambda: not hanging.is_running())


def test_the_printed_settings_work_in_both_versions_of_the_official_client(project, kiln_python):
    project.tools.save(make_tool("ask", "def run(): pass", tool_allowlist=["kiln_tool::llm"]))
    command = serve(project, "--tools", "ask,count,twice", "--reuse", "--print-config")
    command[4] = project.folder.name
    printed = subprocess.run(command, cwd=project.folder.parent, capture_output=True, check=True)
    assert b"Without --trust, these cannot reach their servers or models: ask." in printed.stderr
    on_stdio = json.loads(printed.stdout)["mcpServers"]["demo"] | {"cwd": "/"}

    async def use():
        async with Client(StdioServerParameters(**on_stdio)) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["ask", "count", "twice"]
            assert [await text_of(client, "count") for _ in range(2)] == ["1", "2"]
            with pytest.raises(MCPError, match="No tool called 'show'"):
                await client.call_tool("show")

    anyio.run(use)

    with subprocess.Popen(serve(project, "--http", "--json"), stdout=subprocess.PIPE) as process:
        try:
            settings = json.loads(process.stdout.readline())
            settings["mcpServers"]["stdio"] = on_stdio
            older = [kiln_python, Path(__file__).with_name("older_client.py")]
            reports = subprocess.check_output(older, input=json.dumps(settings), text=True)
        finally:
            process.terminate()
        assert process.wait() == 0
    over_http, over_stdio = map(json.loads, reports.splitlines())
    for report in (over_http, over_stdio):
        assert report["schemas"]["twice"] == project.tools["twice"].parameters_schema
        doubled, (text, failed), unknown = report["replies"]
        assert doubled == ["8", False] and failed and "integer" in text and unknown == -32602


@pytest.mark.parametrize("sdk", [1, 2])
def test_every_request_in_a_file_is_answered_and_prints_go_to_standard_error(
    project, tmp_path, beside_kiln_ai, sdk
):
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "noisy"}}
    lines = [json.dumps(message).encode() for message in (hello, ready, call)]
    lines[2:2] = [b"", *UNREADABLE]
    (tmp_path / "requests").write_bytes(b"\n".join(lines))
    with open(tmp_path / "requests") as requests:
        env = beside_kiln_ai if sdk == 1 else None
        ran = subprocess.run(serve(project), stdin=requests, env=env, capture_output=True)
    replies = list(map(json.loads, ran.stdout.splitlines()))
    errors = [(reply["id"], reply["error"]["code"]) for reply in replies if "error" in reply]
    assert errors == list(UNREADABLE.values())
    greeting, answer = (reply["result"] for reply in replies if "result" in reply)
    assert greeting["serverInfo"]["name"] == "demo" and answer["content"][0]["text"] == "quiet"
    assert b"in run\nto descriptor 1\n" in ran.stderr


def test_http_beside_kiln_ai(project, shared, beside_kiln_ai):
    async def use(server):
        told = anyio.Event()

        async def on_message(message):
            if isinstance(message, types.ToolListChangedNotification):
                told.set()

        async with connect(server, message_handler=on_message) as client:
            assert client.protocol_version < "2026"
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, "hang", {"path": str(shared / "pid")})
                hanging = await anyio.to_thread.run_sync(hanging_process, shared / "pid")
                tasks.cancel_scope.cancel()
            await anyio.to_thread.run_sync(eventually, lambda: not hanging.is_running())
            project.tools.save(make_tool("fresh", "def run(): return 'new'"))
            await told.wait()
            assert await text_of(client, "fresh") == "new"

            calling = asyncio.create_task(client.call_tool("hang", {"path": str(shared / "last")}))
            hanging = await anyio.to_thread.run_sync(hanging_process, shared / "last")
            process.terminate()
            assert await anyio.to_thread.run_sync(process.wait) == 0
            assert not hanging.is_running()
            with pytest.raises(MCPError):
                await calling

    command = serve(project, "--http", "--json", "--allow-write", shared)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=beside_kiln_ai) as process:
        try:
            entry = json.loads(process.stdout.readline())["mcpServers"]["demo"]
            assert httpx2.post(entry["url"], trust_env=False).status_code == 401
            anyio.run(use, SimpleNamespace(**entry))
        finally:
            process.kill()


def test_only_current_tools_are_served(project, runner):
    with pytest.raises(KilnError, match="twice"):
        ToolService(runner, only=["twise"])
    service = ToolService(runner)
    old = project.tools["twice"]
    project.tools.archive("twice")
    project.tools["show"].code_path.write_text("def run(:")
    assert [tool.name for tool in service.tools()] == ["count", "hang", "noisy", "read"]
    for name in ("twice", old.id):
        with pytest.raises(KilnError, match="No tool called"):
            service.call(name, {"n": 1}, None)


def test_http_wants_the_token_and_its_own_host_and_origin(server):
    def status(**headers):
        hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
        headers["Accept"] = "application/json, text/event-stream"
        return http.post(server.url, json=hello, headers=headers).status_code

    with httpx2.Client(trust_env=False) as http:
        assert status() == status(Authorization="Bearer wrong") == 401
        assert status(**server.headers) == 200
        assert status(**server.headers, Origin=f"http://localhost:{server.port}") == 200
        assert status(**server.headers, Host="other.invalid") == 421
        assert status(**server.headers, Origin="http://other.invalid") == 403
        assert status(**server.headers, Origin="http://localhost:1") == 403
    [listening] = [c for c in psutil.Process().net_connections() if c.status == "LISTEN"
                   and c.laddr.port == server.port]  # fmt: skip
    assert listening.laddr.ip == "127.0.0.1"
    assert server.token not in repr(server)
    with pytest.raises(KilnError, match="Choose another --port"):
        HttpServer(server.service, server.port)


def test_a_wrong_token_is_explained_to_our_own_client(server, runner):
    with pytest.raises(KilnError, match=r"HTTP 401.*\nSend its token"):
        runner.catalog.servers.add("ours", {"url": server.url})


@MODES
def test_http_cancellation_ends_the_call(server, shared, mode):
    async def use():
        async with connect(server, mode=mode) as client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.call_tool, "hang", {"path": str(shared / "pid")})
                hanging = await anyio.to_thread.run_sync(hanging_process, shared / "pid")
                tasks.cancel_scope.cancel()
            await anyio.to_thread.run_sync(eventually, lambda: not hanging.is_running())
            assert await text_of(client, "twice", n=2) == "4"

    anyio.run(use)


@MODES
def test_stopping_ends_the_calls_in_progress(server, shared, mode):
    async def call():
        async with connect(server, mode=mode) as client:
            await client.call_tool("hang", {"path": str(shared / "pid")})

    with ThreadPoolExecutor() as threads:
        calling = threads.submit(anyio.run, call)
        hanging = hanging_process(shared / "pid")
        server.stop()
        assert calling.exception()
    eventually(lambda: not hanging.is_running())


@MODES
def test_unusual_schemas_reach_the_client(server, project, mode):
    schema = {"type": "object", "properties": {"any": True, "ref": {"$ref": "#/$defs/N"}}}
    schema |= {"$defs": {"N": {"type": ["integer", "null"], "default": None}}}
    project.tools.save(make_tool("odd", "def run(): pass", parameters_schema=schema))

    async def use():
        async with connect(server, mode=mode) as client:
            listed = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            assert listed["odd"] == schema

    anyio.run(use)


def test_http_clients_of_both_protocols_hear_of_a_save(server, project):
    async def use():
        told = anyio.Event()

        async def on_message(message):
            if isinstance(message, types.ToolListChangedNotification):
                told.set()

        async with (
            connect(server, mode="legacy", message_handler=on_message) as old,
            connect(server) as new,
            new.listen(tools_list_changed=True) as changes,
        ):
            await old.list_tools()
            Project.open(project.folder).tools.save(make_tool("fresh", "def run(): return 'new'"))
            await anext(aiter(changes))
            await told.wait()
            assert "fresh" in [tool.name for tool in (await new.list_tools()).tools]

    anyio.run(use)


def test_fifty_clients_lose_no_call(server):
    answers = {}

    async def use():
        everyone = asyncio.Barrier(50)

        async def one(number):
            async with connect(server, mode=["auto", "legacy"][number % 2]) as client:
                await everyone.wait()
                for n in range(3 * number, 3 * number + 3):
                    answers[n] = await text_of(client, "twice", n=n)

        async with anyio.create_task_group() as tasks:
            for number in range(50):
                tasks.start_soon(one, number)

    anyio.run(use)
    assert answers == {n: str(2 * n) for n in range(150)}


def test_a_client_with_many_slow_calls_keeps_no_other_waiting():
    started, finish = [], threading.Event()

    class Slow(Tally):
        stateful = False

        def open(self):
            return self

        def call(self, name, arguments, cancel):
            if name == "slow":
                started.append(name)
                finish.wait(60)
            return Reply(name)

        def close(self):
            pass

    async def use():
        async with connect(server, mode="legacy") as greedy:
            calls = [asyncio.create_task(text_of(greedy, "slow")) for _ in range(SHARED_SLOTS + 6)]
            await anyio.to_thread.run_sync(eventually, lambda: len(started) == SHARED_SLOTS)
            for mode in ("legacy", "auto"):
                async with connect(server, mode=mode) as other:
                    assert await text_of(other, "next") == "next"
            assert len(started) == SHARED_SLOTS and not any(call.done() for call in calls)
            finish.set()
            assert set(await asyncio.gather(*calls)) == {"slow"}

    with HttpServer(Slow()) as server:
        anyio.run(use)


def test_a_call_that_is_cancelled_while_it_waits_loses_no_slot():
    async def use():
        slots = Slots()
        for _ in range(SHARED_SLOTS):
            await slots.take("a")
        early, late, patient = (asyncio.create_task(slots.take("a")) for _ in range(3))
        await asyncio.sleep(0)
        early.cancel()
        slots.release("a")
        late.cancel()
        await asyncio.wait_for(patient, 60)

    asyncio.run(use())


def test_a_stateful_service_has_a_session_for_each_client():
    service = Tally()

    async def use():
        async with connect(server) as first:
            assert await text_of(first, "next") == "1"
            async with connect(server, mode="legacy") as second:
                assert await text_of(second, "next") == "1"
            assert await anyio.to_thread.run_sync(service.sessions[1].closed.wait, 60)
            assert await text_of(first, "next") == "2"
        async with connect(server, mode="2026-07-28") as sessionless:
            with pytest.raises(MCPError, match="needs a session"):
                await sessionless.call_tool("next")

    with HttpServer(service) as server:
        anyio.run(use)
    assert [session.closed.is_set() for session in service.sessions] == [True, True]
