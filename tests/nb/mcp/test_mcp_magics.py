import json
import shutil
import socket

import pytest

from tests.core.mcp.helpers import PLAIN

SHOUT = """\
%%kiln_tool shout --uses echo --save
from kiln import tools

def run(text: str) -> str:
    "Shout."
    return tools.echo(text=text).upper()
"""
ASK = """\
from kiln_core import Runner

with Runner() as other:
    status = other.catalog.servers.add_all(server.settings())[0]
    from kiln_core import CodeTool
    caller = CodeTool(
        name="c", tool_function_name="c", tool_description="c", uses=("shout",),
        parameters_schema={"type": "object", "properties": {}},
        code="from kiln import tools\\ndef run(): return tools.shout(text='served')",
    )
    result = other.call(caller, {})
print([tool.name for tool in status.tools], result.output or result.error)
"""


@pytest.fixture
def kernel(kernel):
    shutil.copy(PLAIN["args"][0], kernel.folder / "desk_server.py")
    kernel.run("%kiln_project demo")
    return kernel


def test_a_server_is_added_used_served_on_and_removed(kernel):
    kernel.run("import os; os.environ['DESK_TOKEN'] = 'notebook-secret'")
    add = "%kiln_mcp add desk --env DESK_TOKEN --env MODE=plain -- B=2 python desk_server.py --flag"
    card = kernel.run(add).text
    assert "B=2 MODE=plain python desk_server.py --flag (secrets: DESK_TOKEN)" in card
    assert "echo(text): The echo tool." in card
    [file] = kernel.folder.glob("demo/external_tool_servers/*/*.kiln")
    saved = file.read_text()
    assert "notebook-secret" not in saved
    kernel.run(SHOUT)
    assert kernel.run("shout(text='hi')").result == "'HI'"

    shown = kernel.run("server = %kiln_serve\nserver").text
    token, port = kernel.run("print(server.token[::-1], server.port)").stdout.split()
    assert "Serving shout" in shown and token[::-1] not in shown
    assert kernel.run(ASK).stdout == "['shout'] SERVED\n"
    assert "Stopped" in kernel.run("%kiln_serve stop").text
    socket.create_server(("127.0.0.1", int(port))).close()

    kernel.forget()
    kernel.run("%kiln_project demo")
    assert "--trust" in kernel.run("%kiln_mcp").text
    assert "desk_server.py" in kernel.fails("shout(text='hi')").error
    kernel.run(add)
    assert file.read_text() == saved
    kernel.run("%kiln_mcp remove desk")
    assert "no MCP servers" in kernel.run("%kiln_mcp").text


def test_import_adds_what_it_can_and_fails_the_cell_for_the_rest(kernel):
    settings = json.dumps({"mcpServers": {"desk": PLAIN, "<b>old": {"type": "sse", "url": "x"}}})
    kernel.run("%%kiln_tool pid\ndef run(): return 0")
    cell = kernel.fails(f"%%kiln_mcp import\n{settings}")
    assert "write desk.pid" in cell.text and "desk.echo" not in cell.text
    assert "echo(text)" in cell.text and "SSE" in cell.text and "<b>old" not in cell.html
    assert len(list(kernel.folder.glob("demo/external_tool_servers/*"))) == 1


def test_a_server_stops_with_its_project(kernel):
    kernel.run("server = %kiln_serve")
    kernel.run("%kiln_project other")
    assert "has stopped" in kernel.run("server").text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("%kiln_mcp import", "either a file or a cell"),
        ("%kiln_mcp import absent.json", "absent.json"),
        ("%kiln_mcp add desk", "required"),
        ("%kiln_mcp add far https://a.invalid --header oops", "Name: value"),
        ("%kiln_mcp add desk npx -y desk", "Put `--` before"),
        ("%kiln_mcp add far localhost:8000/mcp", "Start it with http://"),
        ("%kiln_mcp remove absent", "absent"),
        ("%kiln_serve --tools absent", "absent"),
    ],
)
def test_a_bad_line_names_the_cause(kernel, line, cause):
    assert cause in kernel.fails(line).text
