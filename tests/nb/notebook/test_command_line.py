import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import pytest

from kiln_core import CodeTool
from kiln_nb import cli

CODE = """import os
def run(text):
    print("working")
    return {"share": 1 / len(text), "text": text, "key": os.environ.get("CLI_KEY")}
"""


def kiln_nb(*words, before=(), **options):
    command = [sys.executable, *before, "-m", "kiln_nb", *map(str, words)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


@pytest.fixture
def call(project, capsys):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    fields = {"name": "echo", "tool_function_name": "echo", "tool_description": "Echo."}
    project.tools.save(CodeTool(**fields, parameters_schema=schema, code=CODE))

    def call(*words):
        return cli.main(["call", str(project.folder), *words]), *capsys.readouterr()

    return call


def imported(*words):
    lines = kiln_nb(*words, before=["-X", "importtime"]).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_nothing_heavy():
    assert all(name in kiln_nb("--help").stdout for name in cli.COMMANDS)
    assert not imported("--help") & {"IPython", "pydantic", "subprocess", "socket", "jinja2"}


def test_a_call_imports_no_jupyter(call, project):
    modules = imported("call", project.folder, "echo", '{"text": "a"}')
    assert "kiln_sandbox" in modules
    assert not modules & {"IPython", "ipykernel", "ipywidgets", "traitlets"}


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert "--json" in capsys.readouterr().out


def test_only_the_result_goes_to_standard_output(call, project):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = kiln_nb("call", project.folder, "echo", "-", input='{"text": "é"}', env=ascii_only)
    assert (done.returncode, done.stderr) == (0, "working\n")
    assert json.loads(done.stdout)["text"] == "é"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_arguments_from_a_file(call, tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"text": "é"}\r\n', encoding)
    assert json.loads(call("echo", f"@{tmp_path / 'a.json'}")[1])["text"] == "é"


def test_a_failure_is_the_tools_traceback(call):
    status, out, err = call("echo", '{"text": ""}')
    assert (status, out) == (1, "") and "line 4" in err and "ZeroDivisionError" in err
    status, out, _ = call("echo", '{"text": ""}', "--json")
    report = json.loads(out)
    assert (status, report["failure"]["line"], report["stdout"]) == (1, 4, "working\n")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_granted_values_are_masked(call, monkeypatch, flags):
    monkeypatch.setenv("CLI_KEY", "sk-command-line")
    _, out, _ = call("echo", "--env", "CLI_KEY", '{"text": "a"}', *flags)
    assert "***CLI_KEY***" in out and "sk-command-line" not in out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["eco"], "Did you mean echo"),
        (["echo", "text=a"], "not JSON"),
        (["echo", "[1]"], "JSON object"),
        (["echo", "[" * 100_000], "not JSON"),
        (["echo", "@missing.json"], "missing.json"),
        (["echo", "{}", "--memory-mb", "1"], "memory_mb"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_are_messages(call, words, said):
    status, out, err = call(*words, "--json")
    assert status == 1 and said in err and said in json.loads(out)["error"]


def test_a_missing_extra_says_which_to_install():
    assert "kiln-nb[worlds]" in cli.missing_extra(ModuleNotFoundError(name="strands.models"))
    with pytest.raises(ModuleNotFoundError):
        cli.missing_extra(ModuleNotFoundError(name="something_else"))


def test_lab_never_overwrites_an_edit(tmp_path, capsys):
    folder = tmp_path / "my tutorials"
    words = ["lab", str(folder), "--copy-only", "--json"]
    assert cli.main(words) == 0
    first, *_, last = json.loads(capsys.readouterr().out)["copied"]
    (folder / first).write_text("mine")
    (folder / last).unlink()
    cli.main(words)
    assert json.loads(capsys.readouterr().out)["copied"] == [last]
    assert (folder / first).read_text() == "mine"


def test_lab_opens_the_first_tutorial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "kiln_nb", "lab", "--port", str(port), "--ip", "127.0.0.1"]
    command += ["--no-browser", "--allow-root"]
    env = os.environ | {"JUPYTER_TOKEN": "test", "JUPYTER_RUNTIME_DIR": str(tmp_path / "runtime")}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as lab:
        try:
            assert any("is running at" in line for line in lab.stderr)
            while lab.poll() is None:  # It says so a moment before it listens.
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.addheaders = [("Authorization", "token test")]
            with opener.open(f"http://127.0.0.1:{port}/") as page:
                assert page.url.endswith("/lab/tree/01_first_tool.ipynb")
            with opener.open(f"http://127.0.0.1:{port}/api/contents/01_first_tool.ipynb") as file:
                assert json.load(file)["type"] == "notebook"
        finally:
            lab.terminate()


def test_links_in_the_copied_tutorials_stay_inside_the_folder(tmp_path):
    assert cli.main(["lab", str(tmp_path), "--copy-only"]) == 0
    links = [
        (page.parent / target).resolve()
        for page in [*tmp_path.glob("*.ipynb"), tmp_path / "docs" / "worlds.md"]
        for target in re.findall(r"\]\(([\w./]+\.(?:md|ipynb))", page.read_text())
    ]
    assert tmp_path / "docs" / "testing.md" in links
    assert [link for link in links if not (link.is_relative_to(tmp_path) and link.exists())] == []


def test_json_has_what_nested_tools_printed(call, project):
    echo = project.tools["echo"]
    code = "from kiln import tools\ndef run(): return tools.echo(text='a')"
    project.tools.save(
        echo.clone(
            name="outer", tool_function_name="outer", code=code, tool_allowlist=[echo.tool_id]
        )
    )
    report = json.loads(call("outer", "--json")[1])
    assert (report["printed_by_tools"], report["stdout"]) == ("[echo] working\n", "")
