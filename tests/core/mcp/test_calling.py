"""Sandboxed code calling real MCP servers."""

import json
import logging
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from dev import ROOT, peer_python
from kiln_core import CodeScorer, KilnError, Project, Runner
from kiln_core.base.errors import NotTrusted
from kiln_core.serving.http import HttpServer
from kiln_core.store import ToolServer
from kiln_sandbox import Cancel
from tests.core.mcp.helpers import (
    DESK,
    PLAIN,
    RELAY,
    Tally,
    eventually,
    http_desk,
    make_tool,
    relay,
)

SECRET = 'desk-"secret"-value'


class Journal:
    def __init__(self, path):
        self.path = path
        self.entry = DESK | {"env": {"JOURNAL": str(path)}}
        path.touch()

    def count(self, event):
        return self.path.read_text().split().count(event)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def servers(runner):
    return runner.catalog.servers


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A runner with no project, and one server that the tests share."""
    journal = Journal(tmp_path_factory.mktemp("desk") / "journal")
    journal.entry["env"]["DESK_TOKEN"] = SECRET
    with Runner() as runner:
        runner.catalog.servers.add("desk", journal.entry)
        runner.journal = journal
        yield runner


def test_a_server_from_pypi_answers_a_tool_and_a_scorer(runner, servers):
    command = {"command": str(peer_python("fastmcp")), "args": ["-m", "mcp_server_time"]}
    status = servers.add("time", command)
    assert {tool.name for tool in status.tools} == {"get_current_time", "convert_time"}
    assert json.loads(relay(runner, "get_current_time", timezone="UTC"))["timezone"] == "UTC"

    code = """\
from kiln import tools

def score(output):
    moved = tools.convert_time(source_timezone="UTC", time=output, target_timezone="Asia/Tokyo")
    return {"evening": float("T21:" in moved)}
"""
    scorer = CodeScorer(name="evening", code=code, uses=("convert_time",))
    report = runner.score_rows([scorer], [{"output": "12:00"}, {"output": "01:00"}] * 5)
    assert list(report.to_pandas()["evening"]) == [1, 0] * 5


def test_a_server_on_the_older_sdk_is_understood(runner, servers, kiln_python, tmp_path):
    script = tmp_path / "old.py"
    script.write_text(
        "from mcp.server.fastmcp import FastMCP\n"
        "server = FastMCP()\n"
        "@server.tool()\n"
        "def greet(name: str) -> str: return 'hi ' + name\n"
        "server.run()\n"
    )
    servers.add("old", {"command": str(kiln_python), "args": [str(script)]})
    assert relay(runner, "greet", name="a") == '{"result": "hi a"}'


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("structured", '{"count": 2, "word": "café"}'),
        ("fail", "ToolCallError: out of paper"),
        ("refuse", "error -32603: the database is down"),
        ("misshapen", "output schema: count: "),
        ("picture", "ToolCallError: The tool ran and returned image"),
        ("two_texts", "ToolCallError: The tool ran and returned text, text"),
    ],
)
def test_results_and_errors_are_kilns(desk, name, expected):
    assert expected in relay(desk, name)


def test_every_page_of_tools_is_listed(desk):
    assert len(desk.catalog.servers.choices()) >= 14  # Two to a page.


def test_the_text_of_a_result_that_kiln_refuses_is_in_the_error(desk):
    tool = make_tool("relay", RELAY.replace("error.message", "error.raw"), uses=("two_texts",))
    assert desk.call(tool, {"tool": "two_texts", "arguments": {}}).output.endswith("a\nb")


def test_an_output_schema_of_an_older_dialect_is_checked(runner, servers):
    servers.add("plain", PLAIN)
    assert relay(runner, "pair", pair=[1, "a"]) == '{"pair": [1, "a"]}'
    assert "gave a bad reply" in relay(runner, "pair", pair=["a", 1])


def test_a_tools_own_name_may_hold_a_dot(servers):
    servers.add("plain", PLAIN)
    names = ["users.get-one", "plain.users.get-one", "plain.echo", "stubbed.echo"]
    assert list(map(servers.called_as, names)) == ["users.get-one"] * 2 + ["echo"] * 2


@pytest.mark.parametrize("name", ["users.get-one", "plain.users.get-one"])
def test_a_draft_calls_a_tool_with_a_dot_in_its_name(runner, servers, name):
    servers.add("plain", PLAIN)
    tool = make_tool("relay", RELAY, uses=(name,))
    assert runner.call(tool, {"tool": "users.get-one", "arguments": {}}).output == "Ada"


def test_a_drafts_name_follows_the_servers(runner, servers):
    servers.add("old", PLAIN)
    first = relay(runner, "pid")
    servers.remove("old")
    servers.add("new", PLAIN)
    assert int(relay(runner, "pid")) != int(first)


def test_a_server_named_in_place_of_a_tool_lists_its_tools(runner, servers):
    servers.add("plain", PLAIN)
    with pytest.raises(KilnError, match=r"plain is an MCP server.*echo, pid"):
        runner.catalog.pin(make_tool("relay", RELAY, uses=("plain",)))


@pytest.mark.parametrize("waiting", [1, 3])
def test_a_server_that_is_stuck_in_an_abandoned_call_is_replaced(
    runner, servers, journal, monkeypatch, waiting
):
    monkeypatch.setattr("kiln_core.mcp.connection.STUCK_SECONDS", 0.2)
    servers.add("plain", PLAIN | {"env": journal.entry["env"]})
    first = relay(runner, "pid")
    tool, cancel = make_tool("relay", RELAY, uses=("sleep",)), Cancel()
    sleep = {"tool": "sleep", "arguments": {"seconds": 600}}
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(runner.call, tool, sleep, cancel=cancel) for _ in range(waiting)]
        eventually(lambda: journal.count("sleep"))  # Only now is there something to be stuck in.
        cancel.set()
    assert [call.result().failure.kind for call in calls] == ["cancelled"] * waiting
    assert relay(runner, "pid") != first
    eventually(lambda: not psutil.pid_exists(int(first)))


@pytest.mark.parametrize(("abandoned_seconds", "is_kept"), [(0, True), (600, False)])
def test_a_busy_server_is_judged_only_once_no_call_waits_for_it(
    servers, journal, monkeypatch, abandoned_seconds, is_kept
):
    monkeypatch.setattr("kiln_core.mcp.connection.STUCK_SECONDS", 1.5)
    tools = {t.name: t for t in servers.add("plain", PLAIN | {"env": journal.entry["env"]}).tools}
    context = SimpleNamespace(from_disk=False, used=set())
    first = tools["pid"].invoke({}, context).result()
    patient = tools["sleep"].invoke({"seconds": 2}, context)
    eventually(lambda: journal.count("sleep"))
    abandoned = tools["sleep"].invoke({"seconds": abandoned_seconds}, context)
    eventually(lambda: journal.count("received") == 3)  # Or it would be withdrawn, not abandoned.
    abandoned.cancel()
    assert patient.result() == "awake"
    assert (tools["pid"].invoke({}, context).result(60) == first) == is_kept


def test_a_servers_own_error_leaves_the_connection_open(desk):
    first = relay(desk, "pid")
    assert "the database is down" in relay(desk, "refuse", code=-32000)
    assert relay(desk, "refuse", code=-32001).startswith("ToolTimeout")
    assert relay(desk, "pid") == first


def test_arguments_are_checked_before_they_are_sent(desk):
    before = desk.journal.count("echo")
    assert relay(desk, "echo", text=3).startswith("ToolCallError")
    assert "cannot be sent as JSON" in relay(desk, "echo", text="", limit=float("inf"))
    assert desk.journal.count("echo") == before
    assert relay(desk, "echo", text="é" * 1_000_000) == "é" * 1_000_000


def test_concurrent_calls_share_one_connection(desk):
    code = """\
import asyncio
from kiln import async_tools

async def run():
    await asyncio.gather(*(async_tools.meet(count=10) for _ in range(10)))
    return await async_tools.pid()
"""
    result = desk.call(make_tool("crowd", code, uses=("meet", "pid")), {})
    assert result.output == relay(desk, "pid")


def test_the_server_is_told_when_the_caller_runs_out_of_time(desk):
    tool = make_tool("relay", RELAY, uses=("hang",), timeout_seconds=2)
    first = relay(desk, "pid")
    assert desk.call(tool, {"tool": "hang", "arguments": {}}).failure.kind == "timeout"
    eventually(lambda: desk.journal.count("cancelled") == desk.journal.count("hang") == 1)
    assert relay(desk, "pid") == first


def test_a_tool_that_the_server_gains_can_be_used(desk):
    relay(desk, "grow")
    assert relay(desk, "late", text="new") == "new"


def test_a_call_that_loses_its_server_is_not_sent_again_and_the_next_reopens(desk):
    first = relay(desk, "pid")
    error = relay(desk, "die")
    assert "may have taken effect" in error
    assert "dying with" in error and "-value" not in error
    assert desk.journal.count("die") == 1
    assert relay(desk, "pid") != first


def test_a_server_that_died_while_idle_costs_no_call(runner, servers):
    servers.add("plain", PLAIN)
    server = psutil.Process(int(relay(runner, "pid")))
    server.kill()
    eventually(lambda: not server.is_running())
    assert relay(runner, "echo", text="back") == "back"


def test_a_server_gets_its_secret_and_the_sandbox_does_not(desk):
    assert relay(desk, "variable", name="DESK_TOKEN", backwards=True) == SECRET[::-1]
    assert "-value" not in relay(desk, "variable", name="DESK_TOKEN")
    assert relay(desk, "variable", name="PYTEST_VERSION") == "unset"


def test_list_tools_has_the_servers_own_words(desk):
    code = "from kiln import tools\ndef run(): return tools.list_tools()"
    [listed] = desk.call(make_tool("lister", code, uses=("echo",)), {}).value
    assert listed["description"] == "The echo tool."
    assert listed["parameters_schema"]["required"] == ["text"]


def test_a_remote_server_gets_its_headers_and_survives_a_restart(
    runner, servers, project, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("DESK_KEY", "remote-secret")
    with http_desk() as port:
        url = f"http://127.0.0.1:{port}/mcp"
        with pytest.raises(KilnError, match=r"HTTP 404.*\nIts path is often /mcp"):
            servers.add("far", {"url": url + "/wrong"})
        headers = {"Authorization": "Bearer ${DESK_KEY}"}
        servers.add("far", {"url": url + "?key=${DESK_KEY}", "headers": headers})
        assert relay(runner, "header", name="authorization") == "Bearer remote-secret"[::-1]
    with pytest.raises(KilnError, match="that the server is running"):
        servers.add("gone", {"url": url})
    with http_desk(port):
        assert relay(runner, "echo", text="again") == "again"
    assert "remote-secret" not in project.servers["far"].path.read_text()
    assert "/mcp?key=" in caplog.text and "remote-secret" not in caplog.text


def test_a_session_that_the_server_forgot_is_opened_again(runner):
    with HttpServer(Tally(), require_token=False) as server:
        runner.catalog.servers.add("tally", {"url": server.url})
        assert [relay(runner, "next") for _ in range(2)] == ["1", "2"]
    assert server.service.sessions[0].closed.is_set()
    with HttpServer(Tally(), server.port, require_token=False):
        assert relay(runner, "next") == "1"


def test_a_remote_server_that_goes_away_fails_the_call_at_once(runner, servers):
    with http_desk() as port:
        servers.add("far", {"url": f"http://127.0.0.1:{port}/mcp"})
        assert "may have taken effect" in relay(runner, "die")


def test_a_server_that_does_not_open_is_explained_and_not_saved(servers, project):
    with pytest.raises(KilnError, match="there is no command 'no-such-server'"):
        servers.add("missing", {"command": "no-such-server"})
    with pytest.raises(KilnError, match="as separate words"):
        servers.add("joined", {"command": "python server.py"})
    with pytest.raises(KilnError, match="interpreter first"):
        servers.add("script", {"command": PLAIN["args"][0]})
    with pytest.raises(KilnError, match="No module named no_such_module\nIt starts in a f"):
        servers.add("broken", {"command": "python", "args": ["-m", "no_such_module"]})
    with pytest.raises(KilnError, match="needs the environment variable UNSET_KEY"):
        servers.add("keyless", DESK | {"env": {"KEY": "${UNSET_KEY}"}})
    assert not (project.folder / "external_tool_servers").exists()


def test_a_projects_server_waits_for_trust_and_closes_with_the_runner(project, journal):
    properties = PLAIN | {"env_vars": journal.entry["env"] | {"ODD": "a\nb"}}
    server = project.servers.save(ToolServer(name="desk", type="local_mcp", properties=properties))
    tool = make_tool("relay", RELAY, tool_allowlist=[f"mcp::local::{server.id}::pid"])
    call = {"tool": "pid", "arguments": {}}
    with Runner(project) as runner:
        refusal = runner.call(tool, call).output
        for shown in ("--trust", *PLAIN["args"], f"JOURNAL={journal.path}", r"ODD='a\nb'"):
            assert shown in refusal
        with pytest.raises(NotTrusted, match="plain_server"):
            runner.catalog.servers.id_for("pid")
        assert "--trust" in runner.catalog.servers.statuses(connect=True)[0].problem
        assert runner.call(tool, call, stubs=lambda name, arguments: "stubbed").output == "stubbed"
    assert journal.count("started") == 0

    with Runner(Project.open(project.folder, trust=True)) as runner:
        process = psutil.Process(int(runner.call(tool, call).output))
    assert not process.is_running()


def test_adding_a_server_trusts_neither_saved_code_nor_a_later_edit(runner, servers, project):
    servers.add("desk", PLAIN)
    typed = runner.catalog.pin(make_tool("relay", RELAY, uses=("echo",)))
    project.tools.save(typed).code_path.write_text(RELAY + "# As changed by someone else.")
    call = {"tool": "echo", "arguments": {"text": "hi"}}
    assert runner.call(typed, call).output == "hi"
    assert "--trust" in runner.call(project.tools["relay"], call).output

    project.servers.save(ToolServer(name="desk", type="local_mcp", properties={"command": "other"}))
    assert "--trust" in runner.call(typed, call).output
    with pytest.raises(KilnError, match="--replace"):
        servers.add("desk", PLAIN)


def test_a_packed_server_works_in_a_process_that_lacks_its_secret():
    script = (
        "import pickle, sys; from kiln_core import Runner\n"
        "from kiln_sandbox.secrets import mask; from tests.core.mcp.helpers import relay\n"
        "with Runner() as runner:\n"
        "    runner.catalog.servers.unpack(pickle.load(sys.stdin.buffer))\n"
        "    print(mask(relay(runner, 'variable', name='DESK_TOKEN', backwards=True)[::-1]))\n"
        "    relay(runner, 'count')\n"
        "assert 'jsonschema' not in sys.modules  # Too slow to import during a call."
    )
    with Runner() as runner:
        servers = runner.catalog.servers
        servers.add("plain", PLAIN | {"env": {"DESK_TOKEN": SECRET}})
        packed = pickle.dumps(servers.pack([servers.id_for("variable"), "kiln_tool::llm"]))
    printed = subprocess.check_output([sys.executable, "-c", script], input=packed, cwd=ROOT)
    assert printed.strip() == b"***DESK_TOKEN***"


def test_a_kiln_task_is_never_overwritten_by_a_server(servers, project):
    project.servers.save(ToolServer(name="desk", type="kiln_task", properties={"task_id": "1"}))
    with pytest.raises(KilnError, match="Kiln task"):
        servers.add("desk", DESK, replace=True)
    assert project.servers["desk"].type == "kiln_task"


def test_import_saves_files_that_kiln_loads_without_their_secrets(
    runner, servers, project, kiln_python
):
    entries = {"one": PLAIN | {"env": {"DESK_TOKEN": "one-secret"}}, "two.0": PLAIN, "bad": {}}
    statuses = servers.add_all(json.dumps({"mcpServers": entries}))
    assert [bool(status.problem) for status in statuses] == [False, False, True]
    assert "one-secret" not in project.servers["one"].path.read_text()
    with pytest.raises(KilnError, match=r"one\.echo or "):
        servers.id_for("echo")
    assert relay(runner, "one.variable", name="DESK_TOKEN", backwards=True) == "terces-eno"

    servers.remove("two.0")
    assert servers.id_for("echo") == servers.id_for("one.echo")
    script = (
        "import sys; from kiln_ai.datamodel import Project\n"
        "servers = Project.load_from_file(sys.argv[1]).external_tool_servers()\n"
        "print(sorted((s.properties['is_archived'], s.get_secret_keys()) for s in servers))"
    )
    loaded = subprocess.check_output([kiln_python, "-c", script, project.path], text=True)
    assert loaded.strip() == "[(False, ['DESK_TOKEN']), (True, [])]"


def test_secrets_come_from_the_most_particular_source(project, tmp_path, monkeypatch):
    from kiln_core.mcp.target import resolve

    properties = {"command": "x", "secret_env_var_keys": ["DESK_KEY"]}
    server = ToolServer(name="my desk", type="local_mcp", properties=properties)
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(KilnError, match="DESK_KEY or KILN_MCP_MY_DESK_DESK_KEY"):
        resolve(server, {})
    monkeypatch.setenv("DESK_KEY", "general-secret")
    assert resolve(server, {}).env["DESK_KEY"] == "general-secret"
    (tmp_path / ".kiln_ai").mkdir()
    (tmp_path / ".kiln_ai/settings.yaml").write_text(
        f"mcp_secrets:\n  {server.id}::DESK_KEY: kilns-secret\n"
    )
    assert resolve(server, {}).env["DESK_KEY"] == "kilns-secret"
    monkeypatch.setenv("KILN_MCP_MY_DESK_DESK_KEY", "its-own-secret")
    assert resolve(server, {}).env["DESK_KEY"] == "its-own-secret"


def test_calling_works_beside_kiln_ai(beside_kiln_ai):
    """Runs again, on version 1 of the SDK, the tests in which that could matter."""
    check = "import kiln_ai.tools.mcp_session_manager, kiln_core.mcp.sdk as sdk; sdk.v1"
    subprocess.run([sys.executable, "-c", check], env=beside_kiln_ai, check=True)
    chosen = (
        "(results_and_errors and not misshapen) or every_page or older_dialect or stuck or "
        "own_error or concurrent or out_of_time or gains or loses or idle or remote or forgot"
    )
    pytest_command = [sys.executable, "-m", "pytest", "-p", "pytest_timeout", "-k", chosen]
    env = beside_kiln_ai | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(
        [*pytest_command, __file__, Path(__file__).with_name("test_remote.py")], env=env, check=True
    )


@pytest.mark.parametrize(("version", "limit"), [("1.29.0", 2), ("2.2.0", 3)])
def test_an_sdk_that_is_too_old_is_upgraded_within_its_major_version(monkeypatch, version, limit):
    monkeypatch.setattr("importlib.metadata.version", lambda _: version)
    with pytest.raises(KilnError, match=f"mcp {version} is too old.*'mcp<{limit}'"):
        runpy.run_path(ROOT / "kiln_core/mcp/sdk/__init__.py")


def test_the_sdk_is_imported_only_for_a_server():
    script = (
        "import sys; from kiln_core import Runner\n"
        "with Runner() as runner:\n"
        "    assert runner.catalog.servers.id_for('unknown') is None\n"
        "    runner.catalog.choices()\n"
        "print({'mcp', 'openai', 'anthropic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
